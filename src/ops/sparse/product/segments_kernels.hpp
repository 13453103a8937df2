// COO in row order times one vector, after y has been scaled. A wave takes a fixed stretch of entries and adds up the
// rows by a segmented scan across its lanes. It needs no search, and no shared memory, which leaves the whole
// first-level cache to x. A second launch adds the sum that each stretch leaves open.
#pragma once

#include "ops/sparse/product/methods.hpp"
#include "ops/sparse/product/open_sums.hpp"

namespace cw::sparse {

template <class T>
struct StretchParams {
    Operands<T> operands;
    int64_t stretches;
    int32_t* open_rows;
    T* open_sums;
};

template <int WaveSize, class T, int Steps, int Rounds, int ResidentBlocks, class Index = int32_t>
struct SegmentsKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = StretchParams<T>;
    static constexpr int threads = 128;
    static constexpr int resident_blocks = ResidentBlocks;
    static constexpr int waves = threads / WaveSize;
    static constexpr int stretch = Rounds * Steps * WaveSize;

    // The row that the step before has left open. Only the first lane's counts.
    struct Open {
        int32_t row;
        T sum;
    };

    // One product in each lane. Calls `finish` for each row that ends, and sets `descends` if the rows do.
    template <class Finish>
    static CW_DEVICE Open add_step(Open open, int32_t row, T sum, const Finish& finish, bool& descends) {
        const int lane = lane_index<WaveSize>();
        const int32_t row_before = shuffle(row, (lane - 1) & (WaveSize - 1));
        if (lane == 0 && row == open.row) sum += open.sum;
        const auto heads = static_cast<Votes<WaveSize>>(ballot(lane == 0 || row != row_before));
        const Votes<WaveSize> heads_behind = heads << (WaveSize - 1 - lane); // this lane's is the top bit
        CW_UNROLL
        for (int distance = 1; distance < WaveSize; distance *= 2) {
            const T behind = shuffle(sum, (lane - distance) & (WaveSize - 1));
            if (heads_behind >> (WaveSize - distance) == 0) sum += behind;
        }

        // Each head finishes the row before its own.
        const T sum_before = shuffle(sum, (lane - 1) & (WaveSize - 1));
        const Open ended = lane == 0 ? open : Open{row_before, sum_before};
        descends |= ended.row > row;
        if (ended.row != row) finish(ended.row, ended.sum);
        return {row_before, sum_before};
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Operands<T>& operands = params.operands;
        const Matrix& a = operands.a;
        const int64_t index = block * waves + wave_uniform(wave_index<WaveSize>());
        if (index >= params.stretches) return;
        const int lane = lane_index<WaveSize>();
        const int length = within_tile(end_of(a) - index * stretch, stretch);
        const Strided<T, true> x{static_cast<T*>(operands.b.data), 1};
        const auto finish = [&](int32_t row, T sum) CW_INLINE_LAMBDA {
            if (!in_range(row, static_cast<int32_t>(a.row_count))) return;
            T* const y = static_cast<T*>(operands.c.data) + row;
            *y = operands.beta == 0 ? operands.alpha * sum : multiply_add(operands.alpha, sum, *y);
        };

        Open open{-1, 0};
        bool descends = false;
        int first_unseen = lane; // it passes the end if every column is good
        CW_NO_UNROLL
        for (int done = 0; done < length; done += Steps * WaveSize) {
            const int64_t first = index * stretch + done + lane;
            const auto my_rows = view_of<Index, true>(a.rows).from(first);
            const auto my_columns = view_of<Index, true>(a.columns).from(first);
            const auto my_values = view_of<T, true>(a.values).from(first);
            Index rows[Steps];
            Index columns[Steps];
            T products[Steps];
            CW_UNROLL
            for (int step = 0; step < Steps; ++step) {
                const bool inside = step * WaveSize < length - done - lane;
                columns[step] = inside ? my_columns.read_once(step * WaveSize) : -1;
                products[step] = inside ? my_values.read_once(step * WaveSize) : 0;
                rows[step] = inside ? my_rows.read_once(step * WaveSize) : INT32_MAX;
            }
            T factors[Steps];
            CW_UNROLL
            for (int step = 0; step < Steps; ++step) {
                const bool good = in_range(columns[step], static_cast<Index>(a.column_count));
                factors[step] = good ? x[columns[step]] : 0;
                products[step] = good ? products[step] : 0;
                if (good) first_unseen += WaveSize;
            }
            CW_UNROLL
            for (int step = 0; step < Steps; ++step)
                open = add_step(open, narrowed<int32_t>(rows[step]), products[step] * factors[step], finish, descends);
        }
        if (descends || first_unseen < length)
            count_bad_in_order(a, 0, index * stretch + lane, index * stretch + length, WaveSize);
        if (lane != 0) return;
        params.open_rows[index] = length > 0 ? open.row : INT32_MAX;
        params.open_sums[index] = open.sum;
    }
};

// A thread for each stretch. The last to leave a row open adds what all have left of it.
template <int WaveSize, class T, int Stretch>
struct FinishStretches : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = StretchParams<T>;
    static constexpr int threads = 128;

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Operands<T>& operands = params.operands;
        const int64_t index = block * threads + thread_index();
        const auto row_of = [&](int64_t stretch) CW_INLINE_LAMBDA {
            return in_range(stretch, params.stretches) ? params.open_rows[stretch] : -1;
        };
        const int32_t row = row_of(index);
        const bool is_first = row_of(index - 1) != row;
        const bool is_last = row_of(index + 1) != row && in_range(row, static_cast<int32_t>(operands.a.row_count));
        OpenSums<T> sums{};
        if (is_last) {
            const auto is_earlier = [&](int64_t stretch) CW_INLINE_LAMBDA { return params.open_rows[stretch] < row; };
            const int64_t first = is_first ? index : first_failing<8>(0, index, is_earlier);
            sums = {params.open_sums + first, index + 1 - first};
        }
        const T sum = sums.template total<WaveSize>(1, true);
        if (is_last) static_cast<T*>(operands.c.data)[row] += operands.alpha * sum;

        // No wave has seen the order of two stretches, or a negative row at the start.
        const Matrix& a = operands.a;
        if (a.bad_count != nullptr && index * Stretch < end_of(a)) {
            add_to_counter(a.bad_count, int{a.rows.at(index * Stretch) < larger(row_of(index - 1), 0)});
        }
    }
};

} // namespace cw::sparse
