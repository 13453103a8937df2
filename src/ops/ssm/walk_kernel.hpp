// The forward scan in little shared memory, for AMD's chips: each wave feeds itself and walks by turns.
#pragma once

#include "ops/ssm/feeder.hpp"
#include "ops/ssm/walker.hpp"

namespace cw::ssm {

template <class Shape, class T, Walk Kind>
struct WalkKernel : KernelDefaults {
    using Arch = typename Shape::Arch;
    using Params = WalkParams;
    using Window = typename Shape::template Window<T>;
    using Feed = Feeder<Shape, T, Kind, Shape::channels>;
    static constexpr int threads = Shape::lanes;
    static constexpr int resident_blocks = Shape::resident_blocks;

    struct SharedStorage {
        typename Feed::Kept kept;
        typename Feed::Tile delta, out;
        typename Shape::template Coefficients<T> coefficients;
        Planes<Shape> planes;
    };
    static_assert(resident_blocks * sizeof(SharedStorage) <= Arch::shared_bytes);

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const WalkJob job = WalkJob::of<Kind>(params, block);
        if (!job.sequence.slot.live) return;
        const auto origins = Feed::Origins::of(params, job, 0);
        const Feed feeder(params, job, 0, origins);
        Walker<Shape, T, Kind> walker(params, job);

        Window window = feeder.window_at(Window::start_of(job.range.first));
        typename Feed::Inflight ahead{};
        if (window.first < window.end) ahead = feeder.template fetch<Access::absent>(window);
        while (window.first < window.end) {
            const int64_t token = window.token + Window::tokens;
            const Window next{token, window.channels, 0, within_tile(job.range.end - token, Window::tokens)};
            with_access(feeder.way_of(window), [&](auto way) CW_INLINE_LAMBDA {
                feeder.template deposit<way>(ahead, shared.kept, shared.delta, shared.coefficients, window);
            });
            if (next.end != 0) {
                with_access(feeder.way_of(next),
                            [&](auto way) CW_INLINE_LAMBDA { ahead = feeder.template fetch<way>(next); });
            }
            shared_sync();
            CW_NO_UNROLL
            for (int first = window.first & -Shape::prepared_tokens; first < window.end;
                 first += Shape::prepared_tokens) {
                wave_sync();
                feeder.prepare(shared.planes, shared.kept, shared.delta, window, first);
                wave_sync();
                walker.walk(shared.planes, shared.coefficients, params.scan, window, first);
                wave_sync();
                if constexpr (Kind == Walk::scan) feeder.emit(shared.planes, shared.kept, shared.out, first);
            }
            shared_sync();
            if constexpr (Kind == Walk::scan) {
                feeder.write(shared.kept, shared.out, window);
                if (feeder.writes_y()) shared_sync();
            }
            window = next;
        }
        walker.finish(params, job);
    }
};

} // namespace cw::ssm
