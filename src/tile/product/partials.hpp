// Partial sums of split tiles. A second launch adds each tile's slots in the order of k and runs the epilogue once,
// so results repeat bit for bit, no block waits for another, and the workspace needs no clearing.
#pragma once

#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw {

// A segment's Output: the epilogue for a whole tile, and a slot for part of one.
template <class Final>
class SegmentOutput {
  public:
    CW_DEVICE SegmentOutput(const Final& epilogue, const Partials& partials, const Segment& segment)
        : epilogue_(epilogue), partials_(partials), tile_(partials.origin_of(segment.tile)), slot_(segment.slot) {}

    [[nodiscard]] CW_DEVICE bool contains(Origin origin) const { return epilogue_.contains(origin); }

    [[nodiscard]] CW_DEVICE bool runs_along_rows(Origin origin, int width) const {
        return slot_ >= 0 || epilogue_.runs_along_rows(origin, width);
    }

    CW_DEVICE void finish(Origin region, const Run& run, const Run::Values& values) const {
        if (slot_ < 0) return epilogue_.finish(region, run, values);
        const int row = static_cast<int>(region.row - tile_.row) + run.row;
        const int column = static_cast<int>(region.column - tile_.column) + run.column;
        store(partials_.slots + slot_ * partials_.slot_floats() + (row * partials_.tile_n + column), values);
    }

  private:
    const Final& epilogue_;
    const Partials& partials_;
    Origin tile_;
    int slot_;
};

template <class Final>
concept MayHaveIntegerSums = requires(Final epilogue) { epilogue.has_integer_sums; };

template <class Final>
struct ReducePartials : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    static constexpr int resident_blocks = 4;

    struct Params {
        Schedule schedule;
        Partials partials;
        Final epilogue;
    };

    static CW_HOST_DEVICE int blocks_a_tile(const Partials& partials) {
        return divide_up(partials.tile_m * partials.tile_n, Run::length * threads);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const auto& [schedule, partials, epilogue] = params;
        const int split_tile = static_cast<int>(block) / blocks_a_tile(partials);
        const int index = static_cast<int>(block) % blocks_a_tile(partials) * threads + thread_index();
        const Origin tile = partials.origin_of(schedule.locate(schedule.whole_tiles + split_tile));
        const Run run = Run::at(index, partials.tile_n, epilogue.runs_along_rows(tile, partials.tile_n));
        if (run.row >= partials.tile_m || !epilogue.contains(tile.moved(run.row, run.column))) return;

        // Several slots' loads are in flight before the first is added.
        constexpr int batch = 4;
        const int last = schedule.last_slot(split_tile);
        Run::Values sums = {};
        CW_NO_UNROLL
        for (int slot = schedule.first_slot(split_tile); slot <= last; slot += batch) {
            Run::Values terms[batch] = {};
            CW_UNROLL
            for (int ahead = 0; ahead < batch; ++ahead) {
                if (slot + ahead <= last) terms[ahead] = read(partials, slot + ahead, run);
            }
            CW_UNROLL
            for (const Run::Values& term : terms) {
                CW_UNROLL
                for (int element = 0; element < Run::length; ++element) add(epilogue, sums[element], term[element]);
            }
        }
        epilogue.finish(tile, run, sums);
    }

  private:
    static CW_DEVICE void add(const Final& epilogue, float& sum, float term) {
        if constexpr (MayHaveIntegerSums<Final>) {
            if (epilogue.has_integer_sums) {
                sum = bit_cast<float>(bit_cast<uint32_t>(sum) + bit_cast<uint32_t>(term));
                return;
            }
        }
        sum += term;
    }

    static CW_DEVICE Run::Values read(const Partials& partials, int slot, const Run& run) {
        const float* first = partials.slots + slot * partials.slot_floats() + (run.row * partials.tile_n + run.column);
        if (run.along_row) return load<Run::Values>(first);
        Run::Values values;
        CW_UNROLL
        for (int row = 0; row < Run::length; ++row) values[row] = first[row * partials.tile_n];
        return values;
    }
};

template <class Final>
void reduce_partials(const Queue& queue, const Schedule& schedule, const Partials& partials, const Final& epilogue) {
    using Kernel = ReducePartials<Final>;
    launch<Kernel>(queue, {int64_t{schedule.split_tiles} * Kernel::blocks_a_tile(partials)},
                   {schedule, partials, epilogue});
}

} // namespace cw
