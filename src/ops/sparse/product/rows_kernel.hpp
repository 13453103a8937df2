// CSR with rows of about equal length: a team of lanes for each row, in one launch with no workspace.
#pragma once

#include "ops/sparse/product/methods.hpp"
#include "tile/wave.hpp"

namespace cw::sparse {

template <int WaveSize, class T, class Index = int32_t>
struct RowsKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 4;
    static constexpr int together = 4; // entries that a lane has in flight

    struct Params {
        Operands<T> operands;
        int lane_shift; // log2 of a team's size
        int64_t row_blocks;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Matrix& a = params.operands.a;
        const Dense& b = params.operands.b;
        const auto [column, row_block, batch] = place_of(block, params.operands.c.columns, params.row_blocks);
        const unsigned members = 1U << params.lane_shift;
        const unsigned member = thread_index() & (members - 1);
        const int64_t row = (row_block * threads + thread_index()) >> params.lane_shift;

        const auto offsets = view_of<Index, true>(a.rows, batch);
        const auto entries = static_cast<int32_t>(a.entries);
        const auto given_begin = narrowed<int32_t>(offsets[smaller(row, a.row_count)]);
        const auto given_end = narrowed<int32_t>(offsets[smaller(row + 1, a.row_count)]);
        const auto begin = static_cast<unsigned>(clamped(given_begin, 0, entries));
        const auto end = static_cast<unsigned>(clamped(given_end, 0, entries));
        unsigned bad = member == 0 && row < a.row_count && are_bad_offsets(given_begin, given_end, entries) ? 1 : 0;

        const auto all_columns = view_of<Index, true>(a.columns, batch).from(0);
        const auto all_values = view_of<T, true>(a.values, batch).from(0);
        const Strided<T, true> x{pinned(element_of<T>(b, batch, 0, column)), 1};
        T sum{};
        CW_NO_UNROLL
        for (unsigned first = begin + member; first < end; first += together * members) {
            int32_t columns[together];
            T values[together];
            T factors[together];
            CW_UNROLL
            for (int step = 0; step < together; ++step) {
                const unsigned entry = first + step * members;
                columns[step] = entry < end ? narrowed<int32_t>(all_columns[entry]) : -1;
                values[step] = entry < end ? all_values[entry] : T{};
            }
            CW_UNROLL
            for (int step = 0; step < together; ++step) {
                const bool good = in_range(columns[step], static_cast<int32_t>(b.rows));
                factors[step] = good ? x[columns[step]] : T{};
                values[step] = good ? values[step] : T{};
                bad += !good && first + step * members < end ? 1 : 0;
            }
            CW_UNROLL
            for (int step = 0; step < together; ++step) sum = multiply_add(values[step], factors[step], sum);
        }

        CW_NO_UNROLL
        for (unsigned distance = 1; distance < members; distance *= 2) {
            sum += shuffle(sum, lane_index<WaveSize>() ^ static_cast<int>(distance));
        }
        if (member == 0 && row < a.row_count) {
            OutputRows<FixedTypes<T>>(params.operands, batch, row, column).update(0, {sum});
        }
        if (is_first_reading(a, batch, column)) add_to_counter(a.bad_count, bad);
    }
};

} // namespace cw::sparse
