// The forward scan of NVIDIA's chips. Half of a block's waves only walk, so the exponential unit is never left idle
// while a tile is fetched, prepared or written. The other half does that, for the tiles on either side of theirs.
#pragma once

#include "ops/ssm/feeder.hpp"
#include "ops/ssm/walker.hpp"

namespace cw::ssm {

template <class Shape, class T, Walk Kind>
struct RelayKernel : KernelDefaults {
    using Arch = typename Shape::Arch;
    using Params = WalkParams;
    using Window = TileWindow<tile_tokens>;
    // Each feeding wave has tiles of its own, so the block meets only once a tile.
    using Feed = Feeder<Shape, T, Kind, Shape::Lanes::columns>;
    static constexpr int feeding_waves = Shape::lanes / Arch::wave_size;
    static constexpr int threads = 2 * Shape::lanes;
    static constexpr int resident_blocks = sizeof(T) == 2 ? Shape::resident_blocks : 2;

    struct Stage {
        Planes<Shape> planes;
        typename Shape::template Coefficients<T> coefficients;
        typename Feed::Kept kept[feeding_waves];
    };

    struct SharedStorage {
        Stage stages[2];
        typename Feed::Tile passing[feeding_waves];    // delta on its way in, and the result on its way out
        typename Feed::Origins origins[feeding_waves]; // which would take a sixth of the registers

        CW_DEVICE Stage& stage_of(const Window& window) {
            return stages[static_cast<uint32_t>(window.token) / tile_tokens % 2];
        }
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const WalkJob job = WalkJob::of<Kind>(params, block);
        if (!job.sequence.slot.live) return;
        const int wave = wave_uniform(wave_index<Arch::wave_size>());
        if (wave >= feeding_waves) {
            walk(params, shared, job);
        } else if (job.range.first < job.range.end) {
            feed(params, shared, job, wave);
        }
    }

  private:
    static CW_DEVICE void walk(const Params& params, SharedStorage& shared, const WalkJob& job) {
        Walker<Shape, T, Kind> walker(params, job);
        if (job.range.first < job.range.end) {
            shared_sync();
            CW_NO_UNROLL
            for (int64_t token = Window::start_of(job.range.first); token < job.range.end; token += tile_tokens) {
                const Window window = Window::at(token, job.place.channels, job.range);
                Stage& stage = shared.stage_of(window);
                walker.walk(stage.planes, stage.coefficients, params.scan, window, 0);
                shared_sync();
            }
        }
        walker.finish(params, job);
    }

    // A turn empties a stage of the tile two before `token`, and fills it with that of `token`.
    static CW_DEVICE void feed(const Params& params, SharedStorage& shared, const WalkJob& job, int wave) {
        const int first_channel = wave * Shape::Lanes::columns;
        if (lane_index<Arch::wave_size>() == 0) shared.origins[wave] = Feed::Origins::of(params, job, first_channel);
        wave_sync();
        const Feed feeder(params, job, first_channel, shared.origins[wave]);
        const TokenRange range = job.range;
        CW_NO_UNROLL
        for (int64_t token = Window::start_of(job.range.first);; token += tile_tokens) {
            if (token - 2 * tile_tokens >= range.first) {
                with_access(feeder.usual_way(), [&](auto way) CW_INLINE_LAMBDA {
                    if constexpr (way == Access::token_chunks || way == Access::channel_words)
                        feed_whole_tiles<way>(feeder.template knowing<way>(), shared, wave, token, range.end);
                });
            }
            if (token - 2 * tile_tokens >= Window::start_of(job.range.first))
                empty(feeder, shared, wave, feeder.window_at(token - 2 * tile_tokens));
            if (token - tile_tokens >= range.end) return;
            if (token < range.end) {
                // By elements a tile takes most of the registers, so it is asked for ahead only as far as the L2.
                const Window window = feeder.window_at(token);
                Stage& stage = shared.stage_of(window);
                with_access(feeder.way_of(window), [&](auto way) CW_INLINE_LAMBDA {
                    feeder.template bring<way>(stage.kept[wave], shared.passing[wave], stage.coefficients, window);
                });
                if (token + 2 * tile_tokens <= range.end) feeder.prefetch(token + tile_tokens);
                wave_sync();
                feeder.prepare(stage.planes, stage.kept[wave], shared.passing[wave], window, 0);
            }
            shared_sync();
        }
    }

    // The same turns with no test of a bound or a layout, which would be a third of the feeders' instructions.
    template <Access Way>
    static CW_DEVICE void feed_whole_tiles(const Feed& feeder, SharedStorage& shared, int wave, int64_t& token,
                                           int64_t end) {
        CW_NO_UNROLL
        for (; token + tile_tokens <= end; token += tile_tokens) {
            const Window window = feeder.whole_window_at(token);
            Stage& stage = shared.stage_of(window);
            const auto inflight = feeder.template fetch<Way>(window);
            empty(feeder, shared, wave, feeder.whole_window_at(token - 2 * tile_tokens));
            feeder.template deposit<Way>(inflight, stage.kept[wave], shared.passing[wave], stage.coefficients, window);
            wave_sync();
            feeder.prepare(stage.planes, stage.kept[wave], shared.passing[wave], window, 0);
            shared_sync();
        }
    }

    static CW_DEVICE void empty(const Feed& feeder, SharedStorage& shared, int wave, const Window& window) {
        if constexpr (Kind == Walk::scan) {
            Stage& stage = shared.stage_of(window);
            feeder.emit(stage.planes, stage.kept[wave], shared.passing[wave], 0);
            wave_sync();
            feeder.write(stage.kept[wave], shared.passing[wave], window);
            wave_sync();
        }
    }
};

} // namespace cw::ssm
