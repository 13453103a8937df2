// The grouped product of every chip but Hopper: a block takes a strip through one of GEMM's main loops.
#pragma once

#include "ops/moe/sources.hpp"
#include "platform/host/launch.hpp"
#include "tile/product/slab.hpp"

namespace cw::moe {

template <class Loop, class Operands, int Resident>
struct GroupedKernel {
    using Shape = typename Loop::Shape;
    using Atom = typename Shape::Atom;
    using Arch = typename Shape::Arch;
    using Params = ProductParams;
    using WaveSums = typename Shape::WaveSums;
    static constexpr int threads = Shape::threads;
    static constexpr int resident_blocks = Resident;
    static constexpr unsigned promises =
        (Operands::tuned ? promise::no_spills : 0) | (Atom::on_matrix_cores ? promise::matrix_instructions : 0);

    union SharedStorage {
        typename Loop::template Storage<typename Operands::A, typename Operands::B> tiles;
        BlockSlabs<Shape> slabs;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const SortedList& list = params.strips.list;
        list.count_bad(params.bad, block, params.blocks, threads);
        bool has_more = true;
        CW_NO_UNROLL
        for (auto item = static_cast<unsigned>(block); has_more; item += params.blocks) {
            // Read again for each item, since keeping them would take registers from the main loop.
            const int length = wave_uniform(list.length());
            const int live_tokens = wave_uniform(list.live_tokens());
            const int strips = wave_uniform(params.strips.count(length));
            const auto items = static_cast<unsigned>(params.schedule.items(strips));
            if (item >= items) return;
            has_more = item + params.blocks < items;

            // A strip of few rows is short, so all the loads that it starts with are in flight together.
            Work work = work_of(params, static_cast<int>(item), strips, length);
            const bool holds_pair = lane_holds_pair(list, work.strip, live_tokens);
            const auto rows = Operands::rows(params, work.strip, live_tokens);
            work.strip.expert = wave_uniform(work.strip.expert);
            if (ballot(holds_pair && list.has_expert(work.strip.expert)) == 0) continue;

            WaveSums sums;
            Loop::run(shared.tiles, rows, Operands::weights(params, work.strip.expert, work.tile_column), work.steps,
                      sums);
            finish(params, shared, sums, work, live_tokens);
        }
    }

  private:
    static constexpr int wave_size = Arch::wave_size;
    static constexpr int half_waves = Shape::n / Shape::wave_n / 2; // along a row of the tile
    static_assert(half_waves >= 1);

    struct Work {
        Strip strip;
        Steps steps;
        int tile_column;
        int split;
    };

    static CW_DEVICE Work work_of(const Params& params, int item, int strips, int length) {
        const auto [tile, steps, slot] = params.schedule.segment(wave_uniform(item), strips);
        const Strip strip = params.strips.at(tile.row, length);
        return {{wave_uniform(strip.first), wave_uniform(strip.end), strip.expert},
                {wave_uniform(steps.first), wave_uniform(steps.count), 0},
                wave_uniform(tile.column),
                wave_uniform(tile.batch)};
    }

    // Each wave looks at all the rows, so that all agree with no barrier.
    static CW_DEVICE bool lane_holds_pair(const SortedList& list, const Strip& strip, int live_tokens) {
        bool found = false;
        CW_UNROLL
        for (int first = 0; first < Shape::m; first += wave_size) {
            found |= list.pair_at(strip.first + first + lane_index<wave_size>(), strip.end, live_tokens).exists();
        }
        return found;
    }

    // Lane i holds the targets of the wave's rows i, i + wave_size, ..., so that no load comes between the stores.
    static constexpr int targets_a_lane = divide_up(Shape::wave_m, wave_size);
    using Targets = Vector<Target, targets_a_lane>;

    static CW_DEVICE Targets read_targets(const Params& params, const Work& work, int first_row, int live_tokens,
                                          bool records) {
        const SortedList& list = params.strips.list;
        Targets targets;
        CW_UNROLL
        for (int index = 0; index < targets_a_lane; ++index) {
            const int entry = work.strip.first + first_row + index * wave_size;
            targets[index] = {list.pair_at(entry, work.strip.end, live_tokens), list.weight_at(entry, work.strip.end)};
            if (records) params.index.record(list, targets[index].pair, entry);
        }
        return targets;
    }

    // A row of atoms at a time goes through the slabs. A gate's sums and their weight's are in different waves' slabs,
    // so those two waves each finish half of the runs of both.
    static CW_DEVICE void finish(const Params& params, SharedStorage& shared, const WaveSums& sums, const Work& work,
                                 int live_tokens) {
        constexpr int slab_runs = Atom::m * Shape::wave_n / Run::length;
        const unsigned thread = opaque(thread_index()); // or addresses would take registers from the main loop
        const auto lane = static_cast<int>(thread % wave_size);
        const auto wave = static_cast<int>(thread / wave_size);
        const OutputIndex origin = Shape::origin_of_wave(wave);
        const bool records = origin.column == 0 && work.tile_column == 0 && work.split == 0;
        const Targets targets = read_targets(params, work, origin.row + lane, live_tokens, records);

        const bool is_gated = params.epilogue.is_gated;
        const int half = is_gated ? origin.column / (Shape::n / 2) : 0;
        auto& gates = shared.slabs.slabs[wave - half * half_waves];
        auto& values = shared.slabs.slabs[wave + (is_gated ? 1 - half : 0) * half_waves];
        const int first_column =
            work.tile_column * (is_gated ? Shape::n / 2 : Shape::n) + origin.column - half * (Shape::n / 2);
        const int runs = is_gated ? slab_runs / 2 : slab_runs;

        shared_sync();
        CW_NO_UNROLL
        for (int row = 0; row < smaller(Shape::wave_m, work.strip.end - work.strip.first); row += Atom::m) {
            with_constant<WaveSums::atom_rows>(row / Atom::m, [&]<class Index>(Index) CW_INLINE_LAMBDA {
                BlockSlabs<Shape>::put(shared.slabs.slabs[wave], sums.values[Index::value], opaque(lane));
            });
            Target own = targets[0];
            CW_UNROLL
            for (int index = 1; index < targets_a_lane; ++index) {
                own.pair.id = row >= index * wave_size ? targets[index].pair.id : own.pair.id;
                own.scale = row >= index * wave_size ? targets[index].scale : own.scale;
            }
            shared_sync();
            CW_NO_UNROLL
            for (int first = 0; first < runs; first += wave_size) {
                const Run run = Run::at(half * runs + first + lane, Shape::wave_n, true);
                const Target target = shuffle(own, (row + run.row) & (wave_size - 1));
                const int column = first_column + run.column;
                if (first + lane >= runs || !target.pair.exists() || column >= params.epilogue.columns) continue;
                params.epilogue.finish(target, work.strip.expert, work.split, column,
                                       load<Run::Values>(values.at(run.row, run.column)),
                                       load<Run::Values>(gates.at(run.row, run.column)));
            }
            shared_sync();
        }
    }
};

} // namespace cw::moe
