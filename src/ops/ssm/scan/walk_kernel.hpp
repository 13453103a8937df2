// The forward scan in little shared memory, where each wave is producer and consumer by turns.
#pragma once

#include "ops/ssm/scan/consumer.hpp"
#include "ops/ssm/scan/producer.hpp"

namespace cw::ssm {

template <class Shape, class T, Walk Kind>
struct WalkKernel : KernelDefaults {
    using Arch = typename Shape::Arch;
    using Params = WalkParams;
    using Window = typename Shape::template Window<T>;
    using OwnProducer = Producer<Shape, T, Kind, Shape::channels>;
    static constexpr int threads = Shape::lanes;
    static constexpr int resident_blocks = Shape::resident_blocks;

    struct SharedStorage {
        typename OwnProducer::Kept kept;
        typename OwnProducer::Tile delta, out;
        typename Shape::template Coefficients<T> coefficients;
        Planes<Shape> planes;
    };
    static_assert(resident_blocks * sizeof(SharedStorage) <= Arch::shared_bytes);

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const WalkJob job = WalkJob::of<Kind>(params, block);
        if (!job.sequence.slot.live) return;
        const auto origins = OwnProducer::Origins::of(params, job, 0);
        const OwnProducer producer(params, job, 0, origins);
        Consumer<Shape, T, Kind> consumer(params, job);

        Window window = producer.window_at(Window::start_of(job.range.first));
        typename OwnProducer::Inflight ahead{};
        if (window.first < window.end) ahead = producer.template fetch<Access::absent>(window);
        while (window.first < window.end) {
            const int64_t token = window.token + Window::tokens;
            const Window next{token, window.channels, 0, within_tile(job.range.end - token, Window::tokens)};
            with_access(producer.access_of(window), [&](auto access) CW_INLINE_LAMBDA {
                producer.template deposit<access>(ahead, shared.kept, shared.delta, shared.coefficients, window,
                                                  params.scan.normalizes);
            });
            if (next.end != 0) {
                with_access(producer.access_of(next),
                            [&](auto access) CW_INLINE_LAMBDA { ahead = producer.template fetch<access>(next); });
            }
            shared_sync();
            CW_NO_UNROLL
            for (int first = window.first & -Shape::prepared_tokens; first < window.end;
                 first += Shape::prepared_tokens) {
                wave_sync();
                producer.prepare(shared.planes, shared.kept, shared.delta, window, first);
                wave_sync();
                consumer.walk(shared.planes, shared.coefficients, params.scan, window, first);
                wave_sync();
                if constexpr (Kind == Walk::scan) producer.emit(shared.planes, shared.kept, shared.out, window, first);
            }
            shared_sync();
            if constexpr (Kind == Walk::scan) {
                producer.write(shared.kept, shared.out, window);
                if (producer.writes_y()) shared_sync();
            }
            window = next;
        }
        consumer.finish(params, job);
    }
};

} // namespace cw::ssm
