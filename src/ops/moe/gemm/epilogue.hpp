// From a pair's sums to its term, and where the term goes.
#pragma once

#include "ops/moe/sorted_list.hpp"
#include "platform/device/pair_atomics.hpp"
#include "tile/product/epilogue.hpp"

namespace cw::moe {

// [token][slot][column]: the batch is the token, and the row the slot.
using PairMatrix = OutputMatrix;

// The first `count` values of a run along a row.
CW_DEVICE Run::Values read_run(const OutputMatrix& matrix, AnyFloats first, int count) {
    if (matrix.has_chunks && count == Run::length) return first.read<Run::length>();
    return first.gather<Run::length>(matrix.column_stride, count);
}

CW_DEVICE void write_run(const OutputMatrix& matrix, AnyFloats first, int count, const Run::Values& values) {
    if (matrix.has_chunks && count == Run::length) return first.write(values);
    first.scatter(matrix.column_stride, count, values);
}

// Where a row of a tile belongs.
struct Target {
    Pair pair;
    float scale;
};

struct TermEpilogue {
    PairMatrix terms; // d, or the workspace if a later launch sums them
    int64_t split_stride;
    OutputMatrix bias; // [expert][column], as is the next
    OutputMatrix gate_bias;
    int columns;
    cw_activation activation;
    bool is_gated;
    bool is_atomic;

    // `gates` is read only if there is a gate.
    CW_DEVICE void finish(Target target, int expert, int split, int column, Run::Values values,
                          Run::Values gates) const {
        const int count = smaller(columns - column, Run::length);
        if (bias.present() && split == 0) add(values, bias, expert, column, count);
        if (gate_bias.present()) add(gates, gate_bias, expert, column, count);

        Run::Values activated;
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) activated[index] = is_gated ? gates[index] : values[index];
        activate(activation, activated);
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) {
            values[index] = activated[index] * (is_gated ? values[index] : 1) * target.scale;
        }

        const AnyFloats first = terms.at(target.pair.token(), target.pair.slot(), column) + split * split_stride;
        is_atomic ? add_atomically(first, count, values) : write_run(terms, first, count, values);
    }

  private:
    static CW_DEVICE void add(Run::Values& values, const OutputMatrix& biases, int expert, int column, int count) {
        const Run::Values biased = read_run(biases, biases.at(0, expert, column), count);
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) values[index] += biased[index];
    }

    // A 16-bit d is made of whole, aligned chunks.
    CW_DEVICE void add_atomically(AnyFloats first, int count, const Run::Values& values) const {
        with_float_type(first.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int index = 0; index < Run::length; index += 4 / sizeof(T)) {
                if constexpr (sizeof(T) == 2) {
                    atomic_add_pair<T>(static_cast<uint32_t*>(first.data) + index / 2,
                                       pack_pair<T>(values[index], values[index + 1]));
                } else if (index < count) {
                    atomic_add(static_cast<float*>(first.data) + index * terms.column_stride, values[index]);
                }
            }
        });
    }
};

// Each pair's entry in the list, [token][slot], for the launch that sums the terms. It is never cleared: a pair is
// listed exactly if the entry that this names holds it.
struct EntryIndex {
    int* entries; // null if nothing is summed later

    CW_DEVICE void record(const SortedList& list, Pair pair, int entry) const {
        if (entries != nullptr && pair.exists()) entries[int64_t{pair.token()} * list.top_k + pair.slot()] = entry;
    }

    [[nodiscard]] CW_DEVICE bool has_term(const SortedList& list, int token, int slot) const {
        const int entry = load_constant<int>(entries + (int64_t{token} * list.top_k + slot));
        if (entry < 0 || entry >= list.length()) return false;
        const int expert = list.expert_of(entry);
        const Pair pair{list.ids.read(entry)};
        return pair.token() == token && pair.slot() == slot && list.has_expert(expert);
    }
};

} // namespace cw::moe
