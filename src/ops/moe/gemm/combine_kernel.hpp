// Adds each live token's terms in the order of their slots, so that results repeat bit for bit.
#pragma once

#include "ops/moe/gemm/epilogue.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::moe {

struct CombineTerms : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 4;
    static constexpr int columns_a_block = threads * Run::length;
    static_assert(threads >= most_slots);

    struct Params {
        SortedList list;
        EntryIndex index;
        PairMatrix terms;
        int64_t split_stride;
        int splits;
        PairMatrix d;
        int columns;
        bool accumulates;
    };

    struct SharedStorage {
        int has_term[threads];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const SortedList& list = params.list;
        const int blocks_a_token = divide_up(params.columns, columns_a_block);
        const auto token = static_cast<int>(block / blocks_a_token);
        const int column = static_cast<int>(block % blocks_a_token) * columns_a_block + thread_index() * Run::length;
        if (token >= list.live_tokens()) return;
        if (thread_index() < list.top_k) {
            shared.has_term[thread_index()] = params.index.has_term(list, token, thread_index()) ? 1 : 0;
        }
        shared_sync();
        if (column >= params.columns) return;

        const int count = smaller(params.columns - column, Run::length);
        const AnyFloats result = params.d.at(token, 0, column);
        Run::Values sums = {};
        if (params.accumulates) sums = read_run(params.d, result, count);
        const AnyFloats first = params.terms.at(token, 0, column);
        with_float_type(first.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            add_terms(params, shared, static_cast<const T*>(first.data), sums);
        });
        write_run(params.d, result, count, sums);
    }

  private:
    // Several parts' loads are in flight before the first is added.
    template <class T>
    static CW_DEVICE void add_terms(const Params& params, const SharedStorage& shared, const T* first,
                                    Run::Values& sums) {
        using Part = Vector<T, Run::length>;
        constexpr int batch = 4;
        const auto splits = static_cast<unsigned>(params.splits);
        const unsigned count = params.list.top_k * splits;
        CW_NO_UNROLL
        for (unsigned next = 0; next < count; next += batch) {
            Part parts[batch] = {};
            CW_UNROLL
            for (int turn = 0; turn < batch; ++turn) {
                const unsigned part = next + turn;
                if (part < count && shared.has_term[part / splits] != 0) {
                    parts[turn] = load_streaming<Part>(first + part * params.split_stride);
                }
            }
            CW_UNROLL
            for (const Part& part : parts) {
                const Run::Values values = to_floats(part);
                CW_UNROLL
                for (int index = 0; index < Run::length; ++index) sums[index] += values[index];
            }
        }
    }
};

} // namespace cw::moe
