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

// What is done to a gate and its weight's sum before they are multiplied, as gpt-oss has it.
struct GateClamp {
    float limit = INFINITY;
    float gain = 1;
    float inverse_gain = 1;
    float offset = 0;

    [[nodiscard]] CW_HOST_DEVICE bool active() const { return limit != INFINITY || gain != 1 || offset != 0; }

    // Both keep NaN.
    [[nodiscard]] CW_DEVICE float gate(float sum) const { return (sum > limit ? limit : sum) * gain; }
    [[nodiscard]] CW_DEVICE float up(float sum) const {
        return ((sum > limit ? limit : (sum < -limit ? -limit : sum)) + offset) * inverse_gain;
    }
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
    GateClamp clamp;
    PairMatrix row_scales;      // these three are of f32
    OutputMatrix column_scales; // [expert][column], as is the next
    OutputMatrix gate_scales;
    bool has_integer_sums;

    // `gates` is read only if there is a gate. Only codes have scales, whose addresses take registers.
    template <bool MayBeCodes = true>
    CW_DEVICE void finish(Target target, int expert, int split, int column, Run::Values values,
                          Run::Values gates) const {
        const int count = smaller(columns - column, Run::length);
        if (MayBeCodes && (has_integer_sums || row_scales.present() || column_scales.present())) {
            const float row_scale =
                row_scales.present()
                    ? load_constant<float>(row_scales.at(target.pair.token(), target.pair.slot(), 0).data)
                    : 1;
            scale(values, row_scale, column_scales, expert, column, count);
            if (is_gated) scale(gates, row_scale, gate_scales, expert, column, count);
        }
        if (bias.present() && split == 0) add(values, bias, expert, column, count);
        if (gate_bias.present()) add(gates, gate_bias, expert, column, count);
        if (clamp.active()) {
            CW_UNROLL
            for (int index = 0; index < Run::length; ++index) {
                gates[index] = clamp.gate(gates[index]);
                values[index] = clamp.up(values[index]);
            }
        }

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
    CW_DEVICE void scale(Run::Values& values, float row_scale, const OutputMatrix& scales, int expert, int column,
                         int count) const {
        const auto* scale =
            static_cast<const float*>(scales.first.data) + (expert * scales.row_stride + column * scales.column_stride);
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) {
            const float sum = has_integer_sums ? static_cast<float>(bit_cast<int32_t>(values[index])) : values[index];
            values[index] = sum * row_scale * (scales.present() ? load_constant<float>(scale) : 1);
            scale += index + 1 < count ? scales.column_stride : 0;
        }
    }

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
