// The warp-specialised forward scan, for chips with much shared memory. Half of a block's waves are consumers, which
// only run the recurrence, so the exponential unit is never idle. The producers fetch and prepare the tile after the
// consumers', and write the one before it.
#pragma once

#include "ops/ssm/scan/consumer.hpp"
#include "ops/ssm/scan/producer.hpp"

namespace cw::ssm {

template <class Shape, class T, Walk Kind>
struct SpecialisedKernel : KernelDefaults {
    using Arch = typename Shape::Arch;
    using Params = WalkParams;
    using Window = TileWindow<tile_tokens>;
    // Each producing wave has tiles of its own, so the block meets only once a tile.
    using OwnProducer = Producer<Shape, T, Kind, Shape::Lanes::columns>;
    static constexpr int producing_waves = Shape::lanes / Arch::wave_size;
    static constexpr int threads = 2 * Shape::lanes;
    static constexpr int resident_blocks = sizeof(T) == 2 ? one_fewer_with < feature::tightest_registers,
                         Shape::resident_blocks, Shape::resident_blocks == 3 > : 2;

    struct Stage {
        Planes<Shape> planes;
        typename Shape::template Coefficients<T> coefficients;
        typename OwnProducer::Kept kept[producing_waves];
    };

    struct SharedStorage {
        Stage stages[2];
        typename OwnProducer::Tile passing[producing_waves];    // delta on its way in, and the result on its way out
        typename OwnProducer::Origins origins[producing_waves]; // which would take a sixth of the registers

        CW_DEVICE Stage& stage_of(const Window& window) {
            return stages[static_cast<uint32_t>(window.token) / tile_tokens % 2];
        }
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const WalkJob job = WalkJob::of<Kind>(params, block);
        if (!job.sequence.slot.live) return;
        const int wave = wave_uniform(wave_index<Arch::wave_size>());
        if (wave >= producing_waves) {
            walk(params, shared, job);
        } else if (job.range.first < job.range.end) {
            produce(params, shared, job, wave);
        }
    }

  private:
    static CW_DEVICE void walk(const Params& params, SharedStorage& shared, const WalkJob& job) {
        Consumer<Shape, T, Kind> consumer(params, job);
        if (job.range.first < job.range.end) {
            shared_sync();
            CW_NO_UNROLL
            for (int64_t token = Window::start_of(job.range.first); token < job.range.end; token += tile_tokens) {
                const Window window = Window::at(token, job.place.channels, job.range);
                Stage& stage = shared.stage_of(window);
                consumer.walk(stage.planes, stage.coefficients, params.scan, window, 0);
                shared_sync();
            }
        }
        consumer.finish(params, job);
    }

    // A turn empties a stage of the tile two before `token`, and fills it with that of `token`.
    static CW_DEVICE void produce(const Params& params, SharedStorage& shared, const WalkJob& job, int wave) {
        const int first_channel = wave * Shape::Lanes::columns;
        if (lane_index<Arch::wave_size>() == 0)
            shared.origins[wave] = OwnProducer::Origins::of(params, job, first_channel);
        wave_sync();
        const OwnProducer producer(params, job, first_channel, shared.origins[wave]);
        const TokenRange range = job.range;
        CW_NO_UNROLL
        for (int64_t token = Window::start_of(job.range.first);; token += tile_tokens) {
            if (token - 2 * tile_tokens >= range.first) {
                with_access(producer.usual_access(), [&](auto access) CW_INLINE_LAMBDA {
                    if constexpr (access == Access::token_chunks || access == Access::channel_words) {
                        const OwnProducer known = producer.template knowing<access>();
                        // The usual walk has a copy of the loop with no normalisation in it.
                        if (Kind == Walk::scan && !params.scan.normalizes) {
                            produce_whole_tiles<access>(known, shared, wave, token, range.end, false);
                        } else {
                            produce_whole_tiles<access>(known, shared, wave, token, range.end, params.scan.normalizes);
                        }
                    }
                });
            }
            if (token - 2 * tile_tokens >= Window::start_of(job.range.first))
                empty(producer, shared, wave, producer.window_at(token - 2 * tile_tokens));
            if (token - tile_tokens >= range.end) return;
            if (token < range.end) {
                // By elements a tile takes most of the registers, so it is asked for ahead only as far as the L2.
                const Window window = producer.window_at(token);
                Stage& stage = shared.stage_of(window);
                with_access(producer.access_of(window), [&](auto access) CW_INLINE_LAMBDA {
                    producer.template bring<access>(stage.kept[wave], shared.passing[wave], stage.coefficients, window);
                });
                if (token + 2 * tile_tokens <= range.end) producer.prefetch(token + tile_tokens);
                wave_sync();
                producer.prepare(stage.planes, stage.kept[wave], shared.passing[wave], window, 0);
            }
            shared_sync();
        }
    }

    // The same turns with no test of a bound or a layout, which would be a third of the producers' instructions.
    template <Access How>
    static CW_DEVICE void produce_whole_tiles(const OwnProducer& producer, SharedStorage& shared, int wave,
                                              int64_t& token, int64_t end, bool normalizes) {
        CW_NO_UNROLL
        for (; token + tile_tokens <= end; token += tile_tokens) {
            const Window window = producer.whole_window_at(token);
            Stage& stage = shared.stage_of(window);
            const auto inflight = producer.template fetch<How>(window);
            empty(producer, shared, wave, producer.whole_window_at(token - 2 * tile_tokens));
            producer.template deposit<How>(inflight, stage.kept[wave], shared.passing[wave], stage.coefficients, window,
                                           normalizes);
            wave_sync();
            producer.prepare(stage.planes, stage.kept[wave], shared.passing[wave], window, 0);
            shared_sync();
        }
    }

    static CW_DEVICE void empty(const OwnProducer& producer, SharedStorage& shared, int wave, const Window& window) {
        if constexpr (Kind == Walk::scan) {
            Stage& stage = shared.stage_of(window);
            producer.emit(stage.planes, stage.kept[wave], shared.passing[wave], window, 0);
            wave_sync();
            producer.write(stage.kept[wave], shared.passing[wave], window);
            wave_sync();
        }
    }
};

} // namespace cw::ssm
