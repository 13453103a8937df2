// The rows of a block's stretch of CSR's entries, found from the offsets.
#pragma once

#include <bit>

#include "ops/sparse/bad_data.hpp"
#include "platform/device/lane_votes.hpp"
#include "tile/wave.hpp"

namespace cw::sparse {

template <class Index, int Threads, int PerThread>
class EntryRows {
  public:
    static constexpr int span = Threads * PerThread;
    static constexpr int searchers = 32;

    // Of entry `begin + place`: negative before the first offset, and the row count from the last one on.
    [[nodiscard]] CW_DEVICE Index operator[](int place) const { return rows_[place]; }

    // By all the block. It ends with a barrier. A row marks its first entry, and the first of each thread's run that it
    // covers. The threads then fill in their runs. `bounds` spares the search, if a launch before has made it.
    CW_DEVICE void find(const Matrix& a, int64_t batch, int64_t begin, const int64_t* bounds = nullptr) {
        Run run;
        CW_UNROLL
        for (Index& row : run.values) row = -1;
        store(rows_ + thread_index() * PerThread, run);
        with_indices(a.rows, batch, [&](auto offsets) CW_INLINE_LAMBDA {
            if (bounds != nullptr) {
                if (thread_index() < 2) bounds_[thread_index()] = load_constant<int64_t>(bounds + thread_index());
            } else if (thread_index() < 2 * searchers) {
                const int which = thread_index() / searchers;
                const int64_t bound = rows_begun(offsets, a.row_count + 1, begin + which * (span - 1));
                if (thread_index() % searchers == 0) bounds_[which] = bound;
            }
            shared_sync();
            const auto place_of = [&](int64_t row) CW_INLINE_LAMBDA {
                return row > a.row_count
                           ? span
                           : static_cast<int>(clamped<int64_t>(offsets[row], begin, begin + span) - begin);
            };
            CW_NO_UNROLL
            for (int64_t row = larger<int64_t>(bounds_[0] - 1, 0) + thread_index(); row < bounds_[1]; row += Threads) {
                const int end = place_of(row + 1);
                CW_NO_UNROLL
                for (int place = place_of(row); place < end; place = (place | (PerThread - 1)) + 1)
                    rows_[place] = static_cast<Index>(row);
            }
        });
        shared_sync();
        run = load<Run>(rows_ + thread_index() * PerThread);
        CW_UNROLL
        for (int place = 1; place < PerThread; ++place) run[place] = larger(run[place], run[place - 1]);
        store(rows_ + thread_index() * PerThread, run);
        shared_sync();
    }

    // That launch's work, by 32 lanes together, for the stretch that starts at `begin`. The next one's follows it.
    static CW_DEVICE int64_t bound_at(const Matrix& a, int64_t begin) {
        int64_t bound = 0;
        with_indices(a.rows, 0,
                     [&](auto offsets) CW_INLINE_LAMBDA { bound = rows_begun(offsets, a.row_count + 1, begin); });
        return bound;
    }

    // The blocks of one matrix share out its offsets.
    static CW_DEVICE void count_bad_offsets(const Matrix& a, int64_t batch, int64_t begin) {
        if (a.bad_count == nullptr) return;
        int bad = 0;
        CW_NO_UNROLL
        for (int64_t first = begin; first < a.row_count; first += round_up(a.entries, int64_t{span})) {
            CW_NO_UNROLL
            for (int64_t row = first + thread_index(); row < smaller(first + span, a.row_count); row += Threads)
                bad += int{has_bad_offsets(a, batch, row)};
        }
        add_to_counter(a.bad_count, bad);
    }

  private:
    using Run = Vector<Index, PerThread>;
    static_assert(std::has_single_bit(unsigned{PerThread}));

    // Each lane probes one place a round. The rounds depend on `count` alone, so a wave's lanes stay together.
    template <class Offsets>
    static CW_DEVICE int64_t rows_begun(const Offsets& offsets, int64_t count, int64_t entry) {
        // A wave may hold both searches. Every lane votes yes, but a vote on a constant crashes CUDA 12.4's assembler.
        const int first_lane = ballot(count > 0) >> searchers != 0 ? thread_index() & searchers : 0;
        int64_t step = 1, low = 0;
        while (step * searchers < count) step *= searchers;
        CW_NO_UNROLL
        for (; step > 0; step /= searchers) {
            const int64_t probe = low + (thread_index() % searchers + 1) * step - 1;
            low += step *
                   count_votes(static_cast<uint32_t>(ballot(probe < count && offsets[probe] <= entry) >> first_lane));
        }
        return low;
    }

    int64_t bounds_[2]; // how many rows have begun at the first entry, and at the last
    alignas(chunk_bytes) Index rows_[span];
};

} // namespace cw::sparse
