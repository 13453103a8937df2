// Dense to sparse. Rows are cut into segments, a wave for each. The first pass counts a segment's nonzeros and keeps
// them in its stash, a scan turns the counts into places, and the second pass moves them there. Only a segment that
// overflows its stash is read twice.
#pragma once

#include "ops/sparse/bad_data.hpp"
#include "platform/device/lane_votes.hpp"
#include "platform/device/next_launch.hpp"
#include "tile/wave.hpp"

namespace cw::sparse {

constexpr int segment_columns = 4096;

template <class Bits>
struct alignas(widest_access<2 * larger(sizeof(Bits), sizeof(uint32_t))>) Nonzero {
    Bits value;
    uint32_t column; // within the segment
};

struct Segments {
    Dense dense;
    Result result;
    int64_t per_row;
    int64_t count;
    int stash_size;
    void* stashes;
    int64_t* nonzeros; // [count + 1]; the last is 0
    int64_t* places;   // [count + 1]; the last is the total
};

template <int WaveSize, class Bits>
struct SegmentKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = Segments;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 4;
    static constexpr int waves = threads / WaveSize;

    struct Segment {
        int64_t index;
        int64_t row;
        int64_t first_column;
        Nonzero<Bits>* stash;
    };

    static CW_DEVICE Segment segment_of(const Params& params, int64_t block) {
        const int64_t index = block * waves + wave_uniform(wave_index<WaveSize>());
        const int64_t row = index / params.per_row;
        return {index, row, (index - row * params.per_row) * segment_columns,
                pinned(static_cast<Nonzero<Bits>*>(params.stashes) + index * params.stash_size)};
    }

    // Calls `visit(rank, nonzero)` for those whose rank is below `most`, and returns how many there are in all.
    template <int Together, class Visit>
    static CW_DEVICE int find_nonzeros(const Dense& dense, const Segment& segment, int most, const Visit& visit) {
        const int lane = lane_index<WaveSize>();
        const int width = within_tile(dense.columns - segment.first_column, segment_columns);
        const Bits* const mine = pinned(element_of<Bits>(dense, 0, segment.row, segment.first_column + lane));
        int count = 0;
        int done = 0;
        const auto take = [&]<int Count>(const Bits(&values)[Count]) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int step = 0; step < Count; ++step) {
                const bool found = !is_zero(values[step], dense.dtype);
                const auto votes = static_cast<Votes<WaveSize>>(ballot(found));
                const int rank = count + count_votes_below(votes, lane);
                const auto column = static_cast<uint32_t>(done + step * WaveSize + lane);
                if (found && rank < most) visit(rank, Nonzero<Bits>{values[step], column});
                count += count_votes(votes);
            }
        };

        CW_NO_UNROLL
        for (; dense.column_stride == 1 && done + Together * WaveSize <= width; done += Together * WaveSize) {
            Bits values[Together];
            CW_UNROLL
            for (int step = 0; step < Together; ++step)
                values[step] = load_streaming<Bits>(mine + done + step * WaveSize);
            take(values);
        }
        CW_NO_UNROLL
        for (; done < width; done += 2 * WaveSize) {
            Bits values[2];
            CW_UNROLL
            for (int step = 0; step < 2; ++step) {
                const int ahead = done + step * WaveSize;
                values[step] = ahead + lane < width ? load_constant<Bits>(mine + ahead * dense.column_stride) : Bits{};
            }
            take(values);
        }
        return count;
    }
};

template <int WaveSize, class Bits>
struct CountNonzeros : SegmentKernel<WaveSize, Bits> {
    using Base = SegmentKernel<WaveSize, Bits>;
    static constexpr int together = sizeof(Bits) <= 4 ? 16 : 64 / sizeof(Bits);

    static CW_DEVICE void run(const Segments& params, KernelDefaults::SharedStorage& /*shared*/, int64_t block) {
        const auto segment = Base::segment_of(params, block);
        if (segment.index > params.count) return;
        int count = 0;
        if (segment.index < params.count) {
            count = Base::template find_nonzeros<together>(
                params.dense, segment, params.stash_size,
                [&](int rank, const Nonzero<Bits>& nonzero) CW_INLINE_LAMBDA { store(segment.stash + rank, nonzero); });
        }
        if (lane_index<WaveSize>() == 0) params.nonzeros[segment.index] = count;
    }
};

template <int WaveSize, class Bits>
struct PlaceNonzeros : SegmentKernel<WaveSize, Bits> {
    using Base = SegmentKernel<WaveSize, Bits>;
    static constexpr int together = sizeof(Bits) <= 4 ? 8 : sizeof(Bits) <= 8 ? 4 : 2;

    static CW_DEVICE void run(const Segments& params, KernelDefaults::SharedStorage& /*shared*/, int64_t block) {
        admit_next_launch();
        // From the last segment back: the latest stashes are still in the cache.
        const auto segment = Base::segment_of(params, params.count / Base::waves - block);
        if (segment.index >= params.count) return;
        const Matrix& b = params.result.b;
        const int lane = lane_index<WaveSize>();
        const int64_t place = smaller(params.places[segment.index], b.entries);
        const auto kept = static_cast<int>(smaller(params.places[segment.index + 1], b.entries) - place);
        if (b.compressed && segment.first_column == 0 && lane == 0) b.rows.set(segment.row, place);

        const auto write = [&](int rank, const Nonzero<Bits>& nonzero) CW_INLINE_LAMBDA {
            store(view_of<Bits>(b.values).address(place + rank), nonzero.value);
            b.columns.set(place + rank, segment.first_column + nonzero.column);
            if (!b.compressed) b.rows.set(place + rank, segment.row);
        };
        if (kept > params.stash_size) {
            Base::template find_nonzeros<together>(params.dense, segment, kept, write);
            return;
        }
        CW_NO_UNROLL
        for (int first = lane; first < kept; first += together * WaveSize) {
            Nonzero<Bits> nonzeros[together];
            CW_UNROLL
            for (int step = 0; step < together; ++step) {
                nonzeros[step] =
                    load_streaming<Nonzero<Bits>>(segment.stash + smaller(first + step * WaveSize, kept - 1));
            }
            CW_UNROLL
            for (int step = 0; step < together; ++step) {
                if (first + step * WaveSize < kept) write(first + step * WaveSize, nonzeros[step]);
            }
        }
    }
};

// The padding, the counts and CSR's last offset.
struct FinishNonzeros : ItemKernel {
    struct Params {
        Result result;
        const int64_t* total;
        int64_t blocks;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Result& result = params.result;
        const int64_t total = *params.total;
        if (item_of(block) == 0) {
            if (result.has_count) *result.count = total;
            add_to_counter(result.b.bad_count, larger<int64_t>(total - result.b.entries, 0));
            if (result.b.compressed) result.b.rows.set(result.b.row_count, smaller(total, result.b.entries));
        }
        for (int64_t index = total + item_of(block); index < result.b.entries; index += params.blocks * threads) {
            write_padding(result, index);
        }
    }
};

} // namespace cw::sparse
