// The scaled GEMM of Hopper, for PersistentKernel. Blocks of a cluster lie one below the other and share B.
#pragma once

#include "ops/quant/scaled_epilogue.hpp"
#include "tile/hopper/byte_wgmma_atom.hpp"
#include "tile/hopper/column_values.hpp"
#include "tile/hopper/persistent_kernel.hpp"
#include "tile/hopper/wave_output.hpp"
#include "tile/hopper/wgmma_loop.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw::quant {

// The fp8 instruction adds with too few bits for a long k, so each step's sums start afresh and are then added in f32.
// That makes a warpgroup wait for its own products; the other one keeps the tensor cores busy meanwhile.
template <class A, class B, int N, class Stage, int Stages, int Cluster>
CW_DEVICE void promoting_loop(float (&sums)[N / 2], const Stage (&stages)[Stages], RingBarriers<Stages, Cluster>& ring,
                              RingCursor<Stages>& cursor, int warpgroup, int steps) {
    constexpr int width = smaller(N, 128); // the registers hold no more beside the sums
    using Atom = ByteWgmmaAtom<A, B, width>;
    CW_UNROLL
    for (float& sum : sums) sum = 0;
    CW_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
        const Stage& stage = stages[cursor.stage];
        ring.await(cursor);
        CW_UNROLL
        for (int column = 0; column < N; column += width) {
            typename Atom::D fresh;
            Atom::multiply_step(fresh, stage.a + warpgroup * panel_bytes, stage.b + column * step_bytes, false);
            wgmma_wait<0>();
            pin_registers(fresh);
            if (column + width == N) ring.release(cursor.stage);
            CW_UNROLL
            for (int index = 0; index < width / 2; ++index) sums[column / 2 + index] += fresh[index];
        }
        cursor.advance();
    }
}

template <int M, int N, int Cluster, bool IsInt8>
struct ScaledWgmma {
    using Stage = WgmmaStage<M, N>;
    using Output = WaveOutput<N>;
    static constexpr int consumers = M / 64;
    static constexpr int cluster = Cluster;
    static constexpr int resident = 1;

    struct Params {
        BoxSource<M, 1> a;
        BoxSource<N / Cluster, 1> b;
        BoxOutput d;
        Schedule schedule;
        Partials partials;
        ScaledEpilogue epilogue;
        int clusters;
        int fp8_pair; // 2 if a is e5m2, plus 1 if b is
    };

    struct Producer {
        const Params& params;
        int row;
        int column;
        int share; // of B's columns

        static CW_DEVICE void prefetch_maps(const Params& params) {
            prefetch_tensor_map(params.a.map);
            prefetch_tensor_map(params.b.map);
        }
        CW_DEVICE Producer(const Params& given, TileIndex tile, int rank)
            : params(given), row((tile.row * Cluster + rank) * M), column(tile.column * N), share(rank * N / Cluster) {}

        static CW_DEVICE int bytes() { return sizeof(Stage); }
        CW_DEVICE void fetch(Stage& stage, int step, TransactionBarrier& filled) const {
            params.a.fetch(stage.a, 0, row, step, filled);
            params.b.template fetch<Cluster>(stage.b + share * step_bytes, 0, column + share, step, filled);
        }
    };

    // What ScaledEpilogue::finish does before the dense epilogue, for sums that are still in their registers.
    class Scales {
      public:
        CW_DEVICE Scales(const ScaledEpilogue& epilogue, Origin origin)
            : rows_(epilogue.row_scales.present ? of_rows(epilogue, epilogue.row_scales, origin)
                                                : Vector<float, 2>{1, 1}),
              columns_(epilogue.column_scales, origin.column, columns_from(epilogue, origin), 1) {}

        // Whether `apply` could overflow in any of the wave's rows. With an int8's zero point, k's limit rules it out.
        [[nodiscard]] CW_DEVICE bool could_overflow(const ScaledEpilogue& epilogue, Origin origin) const {
            bool could = ScaledEpilogue::is_huge(rows_[0]) || ScaledEpilogue::is_huge(rows_[1]);
            if (IsInt8 && epilogue.zero_points.present) {
                const auto zeros = of_rows(epilogue, epilogue.zero_points, origin);
                could = could || smaller(zeros[0], zeros[1]) < INT8_MIN || larger(zeros[0], zeros[1]) > INT8_MAX;
            }
            return ballot(could) != 0;
        }

        CW_DEVICE void apply(float (&sums)[N / 2], const ScaledEpilogue& epilogue, Origin origin) const {
            if (IsInt8 && epilogue.zero_points.present) {
                const auto zeros = of_rows(epilogue, epilogue.zero_points, origin);
                const ColumnValues<int32_t, N> totals(epilogue.column_sums, origin.column,
                                                      columns_from(epilogue, origin));
                totals.for_each_sum([&](int index, int32_t total) {
                    sums[index] = bit_cast<float>(bit_cast<int32_t>(sums[index]) - zeros[index / 2 % 2] * total);
                });
            }
            columns_.for_each_sum([&](int index, float scale) {
                const float sum = IsInt8 ? static_cast<float>(bit_cast<int32_t>(sums[index])) : sums[index];
                sums[index] = sum * rows_[index / 2 % 2] * scale;
            });
        }

      private:
        static CW_DEVICE int columns_from(const ScaledEpilogue& epilogue, Origin origin) {
            return within_tile(epilogue.dense.columns - origin.column, N);
        }

        template <class T>
        static CW_DEVICE Vector<T, 2> of_rows(const ScaledEpilogue& epilogue, const LineValues<T>& values,
                                              Origin origin) {
            const int64_t row = origin.row + (opaque(thread_index()) & 31) / 4;
            const int64_t last = epilogue.dense.rows - 1;
            return {values.at(smaller(row, last)), values.at(smaller(row + 8, last))};
        }

        Vector<float, 2> rows_;
        ColumnValues<float, N> columns_;
    };

    class Consumer {
      public:
        template <class Shared, class Cursor>
        CW_DEVICE void run(const Params& params, Shared& shared, Cursor& cursor, const Segment& segment,
                           WavePlace place) {
            Output& output = shared.outputs[place.wave];
            const int row = place.rank * M + place.wave * BoxOutput::rows;
            const Origin origin = params.partials.origin_of(segment.tile).moved(row, 0);
            const Scales scales(params.epilogue, origin);
            float sums[N / 2];
            multiply(params, shared, cursor, segment.steps.count, place.wave, sums);
            if constexpr (IsInt8) pending_.send_all(output, params.d.map);

            if (!params.epilogue.contains(origin)) return;
            if (segment.slot >= 0) {
                output.store_partial(sums,
                                     params.partials.slots + segment.slot * params.partials.slot_floats() + row * N);
            } else if (params.d.usable && !scales.could_overflow(params.epilogue, origin)) {
                scales.apply(sums, params.epilogue, origin);
                pending_.take(sums, params.epilogue.dense, origin);
                // fp8's second set of sums leaves no registers to keep them in until the next main loop.
                if constexpr (!IsInt8) pending_.send_all(output, params.d.map);
            } else {
                output.finish_by_slab(sums, params.epilogue, origin);
            }
        }

        CW_DEVICE void finish(const Params& params, Output& output) {
            if constexpr (IsInt8) pending_.send_all(output, params.d.map);
            output.await_free();
        }

      private:
        template <class Shared, class Cursor>
        CW_DEVICE void multiply(const Params& params, Shared& shared, Cursor& cursor, int steps, int wave,
                                float (&sums)[N / 2]) {
            if constexpr (IsInt8) {
                using Atom = ByteWgmmaAtom<int8_t, int8_t, N>;
                typename Atom::D integers = {}; // unset, they would count as live while the scaled sums are
                wgmma_loop<Atom, Major::k, Major::k>(
                    integers, shared.tiles, shared.ring, cursor, wave / 4, steps,
                    [&](int step) CW_INLINE_LAMBDA { pending_.send_during(step, shared.outputs[wave], params.d.map); });
                CW_UNROLL
                for (int index = 0; index < N / 2; ++index) sums[index] = bit_cast<float>(integers[index]);
            } else {
                with_constant<4>(params.fp8_pair, [&]<class Pair>(Pair) CW_INLINE_LAMBDA {
                    using A = std::conditional_t<Pair::value / 2 == 0, E4M3, E5M2>;
                    using B = std::conditional_t<Pair::value % 2 == 0, E4M3, E5M2>;
                    promoting_loop<A, B, N>(sums, shared.tiles, shared.ring, cursor, wave / 4, steps);
                });
            }
        }

        PendingRows<N> pending_;
    };
};

} // namespace cw::quant
