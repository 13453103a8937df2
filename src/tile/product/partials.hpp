// Partial sums of split tiles. A second launch adds each tile's slots in the order of k and runs the epilogue once,
// so results repeat bit for bit, no block waits for another, and the workspace needs no clearing.
#pragma once

#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/product/schedule.hpp"

namespace cw {

template <class Final>
concept MayHaveIntegerSums = requires(Final epilogue) { epilogue.has_integer_sums; };

template <class Final>
struct ReducePartials : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;
    static constexpr int resident_blocks = 4;

    struct Params {
        TileSchedule schedule;
        Final epilogue;
    };

    static CW_HOST_DEVICE int blocks_a_tile(const TileSchedule& schedule) {
        return divide_up(schedule.tile_m * schedule.tile_n, Run::length * threads);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const auto& [schedule, epilogue] = params;
        const int split_tile = static_cast<int>(block) / blocks_a_tile(schedule);
        const int index = static_cast<int>(block) % blocks_a_tile(schedule) * threads + thread_index();
        const Origin tile = schedule.origin_of(schedule.locate(schedule.whole_tiles + split_tile));
        const Run run = Run::at(index, schedule.tile_n, epilogue.runs_along_rows(tile, schedule.tile_n));
        if (run.row >= schedule.tile_m || !epilogue.contains(tile.moved(run.row, run.column))) return;

        // Several slots' loads are in flight before the first is added.
        constexpr int batch = 4;
        const int last = schedule.last_slot(split_tile);
        Run::Values sums = {};
        CW_NO_UNROLL
        for (int slot = schedule.first_slot(split_tile); slot <= last; slot += batch) {
            Run::Values terms[batch] = {};
            CW_UNROLL
            for (int ahead = 0; ahead < batch; ++ahead) {
                if (slot + ahead <= last) terms[ahead] = read(schedule, slot + ahead, run);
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

    static CW_DEVICE Run::Values read(const TileSchedule& schedule, int slot, const Run& run) {
        const float* first = schedule.sums_in(slot) + (run.row * schedule.tile_n + run.column);
        if (run.along_row) return load<Run::Values>(first);
        Run::Values values;
        CW_UNROLL
        for (int row = 0; row < Run::length; ++row) values[row] = first[row * schedule.tile_n];
        return values;
    }
};

template <class Final>
void reduce_partials(const Queue& queue, const TileSchedule& schedule, const Final& epilogue) {
    using Kernel = ReducePartials<Final>;
    launch<Kernel>(queue, {int64_t{schedule.split_tiles} * Kernel::blocks_a_tile(schedule)}, {schedule, epilogue});
}

} // namespace cw
