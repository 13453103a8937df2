// The weight-only GEMM of Hopper, for PersistentKernel. Only wgmma's first operand may be in registers, so the product
// is transposed: each wave unpacks one unit of the panel, and the `M` rows of activations are the instruction's width.
#pragma once

#include "ops/quant/packed_weights.hpp"
#include "platform/device/hopper_instructions.hpp"
#include "tile/hopper/box_source.hpp"
#include "tile/hopper/persistent_kernel.hpp"
#include "tile/product/partials.hpp"
#include "tile/product/slab.hpp"

namespace cw::quant {

// A stage holds `Steps` of the packed steps.
template <int M, int Steps, int Resident, int Bits>
struct WeightWgmma {
    static constexpr int consumers = panel_columns / 64;
    static constexpr int cluster = 1;
    static constexpr int resident = Resident;
    static constexpr int depth = Steps * packed_step;
    static constexpr int slab_rows = smaller(M, 32);
    static_assert(depth_multiple % depth == 0);

    struct alignas(1024) Stage {
        char activations[Steps][M * step_bytes];
        Octet<Bits> octets[Steps][step_octets];
        uint32_t constants[depth / smallest_group][panel_columns];
    };
    using Output = Slab<32, slab_rows, unit_columns>;

    struct Params {
        BoxSource<M> a;
        PackedWeights weights;
        Schedule schedule;
        Partials partials;
        Epilogue epilogue;
        int clusters;
    };

    struct Producer {
        const Params& params;
        int row;
        int panel;
        int constant_bytes;

        static CW_DEVICE void prefetch_maps(const Params& params) { prefetch_tensor_map(params.a.map); }
        CW_DEVICE Producer(const Params& given, TileIndex tile, int /*rank*/)
            : params(given), row(tile.row * M), panel(tile.column),
              constant_bytes(larger(depth >> given.weights.group_shift, 1) * panel_columns * sizeof(uint32_t)) {}

        [[nodiscard]] CW_DEVICE int bytes() const {
            return sizeof(Stage::activations) + sizeof(Stage::octets) + constant_bytes;
        }
        CW_DEVICE void fetch(Stage& stage, int step, TransactionBarrier& filled) const {
            const PackedWeights& weights = params.weights;
            tma_load_bytes(stage.octets, weights.step_at(panel, step * Steps), sizeof stage.octets, filled);
            tma_load_bytes(stage.constants, weights.constants_at(panel, step * depth >> weights.group_shift),
                           constant_bytes, filled);
            CW_UNROLL
            for (int part = 0; part < Steps; ++part) {
                params.a.fetch(stage.activations[part], 0, row, step * Steps + part, filled);
            }
        }
    };

    struct Consumer {
        template <class Shared, class Cursor>
        CW_DEVICE void run(const Params& params, Shared& shared, Cursor& cursor, const Segment& segment,
                           WavePlace place) {
            float sums[M / 2] = {}; // or CUDA 12 serialises the wgmmas
            if (params.weights.is_f16) {
                multiply<Half>(sums, shared, cursor, segment.steps.count, params.weights.group_shift, place.wave);
            } else {
                multiply<BFloat16>(sums, shared, cursor, segment.steps.count, params.weights.group_shift, place.wave);
            }

            const SegmentOutput output(params.epilogue, params.partials, segment);
            const Origin origin = params.partials.origin_of(segment.tile).moved(0, place.wave * unit_columns);
            Output& slab = shared.outputs[place.wave];
            CW_NO_UNROLL
            for (int piece = 0; piece < M / slab_rows; ++piece) {
                const Origin corner = origin.moved(piece * slab_rows, 0);
                if (!output.contains(corner)) break;
                with_constant<M / slab_rows>(piece, [&]<class Piece>(Piece)
                                                        CW_INLINE_LAMBDA { put_transposed(slab, sums, Piece::value); });
                slab.drain(output, corner, opaque(lane_index<32>()));
            }
        }

        CW_DEVICE void finish(const Params& /*params*/, Output& /*output*/) {}
    };

  private:
    // A warpgroup's registers are busy until its products end; the other one multiplies while this one unpacks.
    template <class T, class Shared, class Cursor>
    static CW_DEVICE void multiply(float (&sums)[M / 2], Shared& shared, Cursor& cursor, int steps, int group_shift,
                                   int wave) {
        constexpr int slices = packed_step / 16;
        const int lane = lane_index<32>();
        const int first_octet = wave * unit_octets + lane;
        const int column = wave * unit_columns + place_of_constants(lane / 4);
        int step = 0;
        CW_NO_UNROLL
        do {
            const Stage& stage = shared.tiles[cursor.stage];
            shared.ring.await(cursor);
            Octet<Bits> octets[Steps * slices];
            Words2 constants[Steps * slices / 2];
            CW_UNROLL
            for (int slice = 0; slice < Steps * slices; ++slice) {
                octets[slice] = load<Octet<Bits>>(&stage.octets[slice / slices][first_octet + slice % slices * 32]);
                if (slice % 2 == 0)
                    constants[slice / 2] = load<Words2>(&stage.constants[slice * 16 >> group_shift][column]);
            }

            Words4 weights[Steps * slices];
            CW_UNROLL
            for (int part = 0; part < Steps; ++part) {
                CW_UNROLL
                for (int slice = part * slices; slice < (part + 1) * slices; ++slice) {
                    CW_UNROLL
                    for (int index = 0; index < 4; ++index) {
                        weights[slice][index] = opaque(dequantise<T, Bits, WeightLayout::fragments>(
                            octets[slice], index, constants[slice / 2][index % 2]));
                    }
                }
                const uint64_t activations = wgmma_descriptor(stage.activations[part], panel_bytes);
                wgmma_fence();
                CW_UNROLL
                for (int slice = 0; slice < slices; ++slice) {
                    wgmma<T, M, false>(sums, weights[part * slices + slice], activations + 2 * slice,
                                       step > 0 || part + slice > 0);
                }
            }
            wgmma_commit();
            wgmma_wait<0>();
            shared.ring.release(cursor.stage);
            cursor.advance();
        } while (++step < steps);
        pin_registers(sums);
    }

    static CW_DEVICE void put_transposed(Output& slab, const float (&sums)[M / 2], int piece) {
        const int lane = opaque(thread_index()) & 31;
        CW_UNROLL
        for (int index = 0; index < slab_rows / 2; ++index) {
            const OutputIndex at = WgmmaAtom<Half, M>::d_index(lane, index);
            *slab.at(at.column, at.row) = sums[piece * slab_rows / 2 + index];
        }
    }
};

} // namespace cw::quant
