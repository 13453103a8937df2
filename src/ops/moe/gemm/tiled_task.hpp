// A strip's tile as a task of tile/product/tiled_kernel.hpp.
#pragma once

#include "ops/moe/gemm/operands.hpp"
#include "tile/product/tiled_kernel.hpp"

namespace cw {

template <class Form>
class TiledTask<moe::GroupSchedule, Form> {
    using Shape = typename Form::Shape;
    using Atom = typename Shape::Atom;
    using WaveSums = typename Shape::WaveSums;
    using Target = moe::Target;
    static constexpr int wave_size = Shape::Arch::wave_size;
    static constexpr int half_waves = Shape::n / Shape::wave_n / 2; // along a row of the tile
    static constexpr bool may_be_codes = (Form::OperandB::dtypes & code_dtypes) != 0;
    static_assert(half_waves >= 1);

  public:
    struct Storage {};

    template <class Params, class Visit>
    static CW_DEVICE void for_each(const Params& params, Storage& /*storage*/, int64_t block, const Visit& visit) {
        params.schedule.strips.list.count_bad(params.schedule.bad, block, params.schedule.blocks, Shape::threads);
        bool has_more = true;
        CW_NO_UNROLL
        for (auto item = static_cast<unsigned>(block); has_more; item += params.schedule.blocks) {
            // Read again for each item, since keeping them would take registers from the main loop.
            const moe::GroupSchedule& schedule = reread_in_loop<typename Shape::Arch>(params).schedule;
            const moe::SortedList& list = schedule.strips.list;
            const int length = wave_uniform(list.length());
            const int live_tokens = wave_uniform(list.live_tokens());
            const int strips = wave_uniform(schedule.strips.count(length));
            const auto items = static_cast<unsigned>(schedule.items(strips));
            if (item >= items) return;
            has_more = item + schedule.blocks < items;
            visit(TiledTask(schedule, schedule.segment(wave_uniform(static_cast<int>(item)), strips), length,
                            live_tokens));
        }
    }

    [[nodiscard]] CW_DEVICE moe::StripRows start_of_a() const { return {list(), strip_, live_tokens_}; }
    [[nodiscard]] CW_DEVICE moe::ExpertColumns start_of_b() const { return {strip_.expert, tile_column_}; }

    // A strip of few rows is short, so nothing waits for the expert's load before this.
    CW_DEVICE bool is_needed() {
        strip_.expert = wave_uniform(strip_.expert);
        return ballot(holds_pair_ && list().has_expert(strip_.expert)) != 0;
    }

    template <class Params, class Multiply>
    CW_DEVICE void for_each_pass(const Params& /*params*/, const Multiply& multiply) const {
        multiply(steps_);
    }

    // A row of atoms at a time goes through the staging tiles. A gate's sums and their weight's are in different
    // waves' tiles, so those two waves each finish half of the runs of both.
    CW_DEVICE void store(const WaveSums& sums, const moe::TermEpilogue& epilogue, BlockStaging<Shape>& staging) const {
        constexpr int staged_runs = Atom::m * Shape::wave_n / Run::length;
        const unsigned thread = opaque(thread_index()); // or addresses would take registers from the main loop
        const auto lane = static_cast<int>(thread % wave_size);
        const auto wave = static_cast<int>(thread / wave_size);
        const OutputIndex origin = Shape::origin_of_wave(wave);
        const Targets targets = read_targets(origin.row + lane, origin.column == 0 && tile_column_ == 0 && split_ == 0);

        const bool is_gated = epilogue.is_gated;
        const int half = is_gated ? origin.column / (Shape::n / 2) : 0;
        auto& gates = staging.tiles[wave - half * half_waves];
        auto& values = staging.tiles[wave + (is_gated ? 1 - half : 0) * half_waves];
        const int first_column =
            tile_column_ * (is_gated ? Shape::n / 2 : Shape::n) + origin.column - half * (Shape::n / 2);
        const int runs = is_gated ? staged_runs / 2 : staged_runs;

        shared_sync();
        CW_NO_UNROLL
        for (int row = 0; row < smaller(Shape::wave_m, strip_.end - strip_.first); row += Atom::m) {
            with_constant<WaveSums::atom_rows>(row / Atom::m, [&]<class Index>(Index) CW_INLINE_LAMBDA {
                BlockStaging<Shape>::put(staging.tiles[wave], sums.values[Index::value], opaque(lane));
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
                const int column = opaque(first_column) + run.column;
                if (first + lane >= runs || !target.pair.exists() || column >= epilogue.columns) continue;
                epilogue.finish<may_be_codes>(target, strip_.expert, split_, column,
                                              load<Run::Values>(values.at(run.row, run.column)),
                                              load<Run::Values>(gates.at(run.row, run.column)));
            }
            shared_sync();
        }
    }

  private:
    CW_DEVICE TiledTask(const moe::GroupSchedule& schedule, const Segment& segment, int length, int live_tokens)
        : schedule_(schedule), strip_(schedule.strips.at(segment.tile.row, length)), live_tokens_(live_tokens) {
        strip_ = {wave_uniform(strip_.first), wave_uniform(strip_.end), strip_.expert};
        steps_ = {wave_uniform(segment.steps.first), wave_uniform(segment.steps.count), 0};
        tile_column_ = wave_uniform(segment.tile.column);
        split_ = wave_uniform(segment.tile.batch);
        // Each wave looks at all the rows, so that all agree with no barrier.
        CW_UNROLL
        for (int first = 0; first < Shape::m; first += wave_size) {
            holds_pair_ |=
                list()
                    .pair_at(strip_.first + first + (opaque(thread_index()) & (wave_size - 1)), strip_.end, live_tokens)
                    .exists();
        }
    }

    [[nodiscard]] CW_DEVICE const moe::SortedList& list() const { return schedule_.strips.list; }

    // Lane i holds the targets of the wave's rows i, i + wave_size, ..., so that no load comes between the stores.
    static constexpr int targets_a_lane = divide_up(Shape::wave_m, wave_size);
    using Targets = Vector<Target, targets_a_lane>;

    [[nodiscard]] CW_DEVICE Targets read_targets(int first_row, bool records) const {
        Targets targets;
        CW_UNROLL
        for (int index = 0; index < targets_a_lane; ++index) {
            const int entry = strip_.first + first_row + index * wave_size;
            targets[index] = {list().pair_at(entry, strip_.end, live_tokens_), list().weight_at(entry, strip_.end)};
            if (records) schedule_.index.record(list(), targets[index].pair, entry);
        }
        return targets;
    }

    const moe::GroupSchedule& schedule_;
    moe::Strip strip_;
    int live_tokens_;
    Steps steps_;
    int tile_column_;
    int split_;
    bool holds_pair_ = false;
};

} // namespace cw
