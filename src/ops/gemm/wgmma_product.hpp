// The GEMM of Hopper, for PersistentKernel. Blocks of a cluster lie one below the other and share B: each fetches its
// part and multicasts it, which takes a third off the traffic from L2.
#pragma once

#include "tile/hopper/persistent_kernel.hpp"
#include "tile/hopper/wave_output.hpp"
#include "tile/hopper/wgmma_loop.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw::gemm {

template <int M, int N, int Cluster>
struct WgmmaProduct {
    using Stage = WgmmaStage<M, N>;
    using Output = WaveOutput<N>;
    static constexpr int consumers = M / 64;
    static constexpr int cluster = Cluster;
    static constexpr int resident = 1;

    struct Params {
        BoxSource<M> a;
        BoxSource<N / Cluster> b;
        BoxOutput d;
        Schedule schedule;
        Partials partials;
        Epilogue epilogue;
        int clusters;
        bool is_f16;
    };

    struct Producer {
        const Params& params;
        int batch;
        int row;
        int column;
        int share; // of B's columns

        static CW_DEVICE void prefetch_maps(const Params& params) {
            prefetch_tensor_map(params.a.map);
            prefetch_tensor_map(params.b.map);
            if (params.d.usable) prefetch_tensor_map(params.d.map);
        }
        CW_DEVICE Producer(const Params& given, TileIndex tile, int rank)
            : params(given), batch(tile.batch), row((tile.row * Cluster + rank) * M), column(tile.column * N),
              share(rank * (N / Cluster)) {}

        static CW_DEVICE int bytes() { return sizeof(Stage); }
        CW_DEVICE void fetch(Stage& stage, int step, TransactionBarrier& filled) const {
            params.a.fetch(stage.a, batch, row, step, filled);
            params.b.template fetch<Cluster>(stage.b + share * step_bytes, batch, column + share, step, filled);
        }
    };

    // A tile's rounded rows leave during the next tile's main loop.
    class Consumer {
      public:
        template <class Shared, class Cursor>
        CW_DEVICE void run(const Params& params, Shared& shared, Cursor& cursor, const Segment& segment,
                           WavePlace place) {
            Output& output = shared.outputs[place.wave];
            // Types and layouts change only the immediates of a dozen instructions, so one kernel holds eight loops.
            const int variant =
                (params.is_f16 ? 4 : 0) + 2 * static_cast<int>(params.a.major) + static_cast<int>(params.b.major);
            float sums[N / 2] = {}; // or CUDA 12 serialises the wgmmas
            with_constant<8>(variant, [&]<class Variant>(Variant) CW_INLINE_LAMBDA {
                using Atom = WgmmaAtom<std::conditional_t<Variant::value >= 4, Half, BFloat16>, N>;
                wgmma_loop<Atom, Major{Variant::value / 2 % 2}, Major{Variant::value % 2}>(
                    sums, shared.tiles, shared.ring, cursor, place.wave / 4, segment.steps.count,
                    [&](int step) CW_INLINE_LAMBDA { pending_.send_during(step, output, params.d.map); });
            });
            pending_.send_all(output, params.d.map);

            const int row = place.rank * M + place.wave * BoxOutput::rows;
            const Origin origin = params.partials.origin_of(segment.tile).moved(row, 0);
            if (!params.epilogue.contains(origin)) return;
            if (segment.slot >= 0) {
                output.store_partial(sums,
                                     params.partials.slots + segment.slot * params.partials.slot_floats() + row * N);
            } else if (params.d.usable) {
                pending_.take(sums, params.epilogue, origin);
            } else {
                output.finish_by_slab(sums, params.epilogue, origin);
            }
        }

        CW_DEVICE void finish(const Params& params, Output& output) {
            pending_.send_all(output, params.d.map);
            output.await_free();
        }

      private:
        PendingRows<N> pending_;
    };
};

} // namespace cw::gemm
