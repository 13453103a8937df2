// The rows of a block's stretch of CSR's entries, found from the offsets.
#pragma once

#include "ops/sparse/bad_data.hpp"
#include "tile/wave.hpp"

namespace cw::sparse {

template <class Index, int Threads, int PerThread>
class EntryRows {
  public:
    static constexpr int span = Threads * PerThread;

    // Of entry `begin + place`: -1 before the first offset, and the row count from the last one on.
    [[nodiscard]] CW_DEVICE Index operator[](int place) const { return rows_[padded(place)]; }

    // By all the block. It ends with a barrier.
    CW_DEVICE void find(const Matrix& a, int64_t batch, int64_t begin) {
        with_indices(a.rows, batch, [&](auto offsets) CW_INLINE_LAMBDA {
            if (thread_index() < 2 * searchers) {
                const int which = thread_index() / searchers;
                const int64_t bound = rows_begun(offsets, a.row_count + 1, begin + which * (span - 1));
                if (thread_index() % searchers == 0) bounds_[which] = bound;
            }
            shared_sync();
            // A thread's entries are neighbours, and most share the row of the one before.
            const int64_t high = bounds_[1];
            int64_t begun = bounds_[0], next_row_at = -1;
            CW_NO_UNROLL
            for (int place = thread_index() * PerThread; place < (thread_index() + 1) * PerThread; ++place) {
                if (const int64_t entry = begin + place; entry >= next_row_at) {
                    const auto has_begun = [&](int64_t row) CW_INLINE_LAMBDA { return offsets[row] <= entry; };
                    begun += next_row_at >= 0 && begun < high ? 1 : 0;
                    if (begun < high && has_begun(begun)) begun = first_failing<4>(begun + 1, high, has_begun);
                    next_row_at = begun < high ? offsets[begun] : INT64_MAX;
                }
                rows_[padded(place)] = static_cast<Index>(begun - 1);
            }
        });
        shared_sync();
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
    static constexpr int searchers = 32;

    static CW_DEVICE int padded(int place) { return place + static_cast<int>(static_cast<unsigned>(place) / 32); }

    // Each lane probes one place a round. The rounds depend on `count` alone, so a wave's lanes stay together.
    template <class Offsets>
    static CW_DEVICE int64_t rows_begun(const Offsets& offsets, int64_t count, int64_t entry) {
        int64_t step = 1, low = 0;
        while (step * searchers < count) step *= searchers;
        CW_NO_UNROLL
        for (; step > 0; step /= searchers) {
            const int64_t probe = low + (thread_index() % searchers + 1) * step - 1;
            low += step * lane_sum<searchers>(probe < count && offsets[probe] <= entry ? 1 : 0);
        }
        return low;
    }

    int64_t bounds_[2]; // how many rows have begun at the first entry, and at the last
    Index rows_[span + span / 32];
};

} // namespace cw::sparse
