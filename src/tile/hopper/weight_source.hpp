// Packed weights on Hopper. They are unpacked into wgmma's first operand, so the product is transposed: each wave has
// one unit of the panel, and the rows of A are the instruction's width.
#pragma once

#include "tile/hopper/transposed_store.hpp"
#include "tile/product/weight_operand.hpp"

namespace cw {

template <class Type, int Bits, int Steps>
struct TmaSource<WeightOperand<Type, Bits>, panel_columns, 1, Steps> {
    static constexpr bool feeds_registers = true;
    static constexpr int depth = Steps * packed_step;
    static_assert(depth_multiple % depth == 0);

    struct alignas(chunk_bytes) Tile {
        Octet<Bits> octets[Steps][step_octets];
        uint32_t constants[depth / smallest_group][panel_columns];
    };

    PackedWeights weights;

    static TmaSource of(const PackedWeights& weights) { return {weights}; }
    static CW_DEVICE void prefetch_maps() {}
    static CW_DEVICE int locate(TmaStart start) { return static_cast<unsigned>(start.outer) / panel_columns; }
    [[nodiscard]] CW_DEVICE int bytes() const { return sizeof(Tile::octets) + constant_bytes(); }

    CW_DEVICE void fetch(Tile& tile, int panel, int step, TransactionBarrier& done) const {
        tma_load_bytes(tile.octets, weights.step_at(panel, step * Steps), sizeof tile.octets, done);
        tma_load_bytes(tile.constants, weights.constants_at(panel, step * depth >> weights.group_shift),
                       constant_bytes(), done);
    }

    // As the loops of wgmma_loop.hpp. A warpgroup's registers are busy until its products end; the other one multiplies
    // while this one unpacks.
    template <class T, int Count, class Shared, class Cursor, class Task>
    CW_DEVICE void unpacking_loop(float (&sums)[Count], Shared& shared, Cursor& cursor, int wave,
                                  const Task& task) const {
        const int steps = task.steps();
        constexpr int slices = packed_step / 16;
        const int lane = lane_index<32>();
        const int first_octet = wave * unit_octets + lane;
        const int column = wave * unit_columns + place_of_constants(lane / 4);
        int step = 0;
        CW_NO_UNROLL
        do {
            const auto& stage = shared.stages[cursor.stage];
            shared.ring.await(cursor);
            Octet<Bits> octets[Steps * slices];
            Words2 constants[Steps * slices / 2];
            CW_UNROLL
            for (int slice = 0; slice < Steps * slices; ++slice) {
                octets[slice] = load<Octet<Bits>>(&stage.b.octets[slice / slices][first_octet + slice % slices * 32]);
                if (slice % 2 != 0) continue;
                constants[slice / 2] = load<Words2>(&stage.b.constants[slice * 16 >> weights.group_shift][column]);
            }

            Words4 fragments[Steps * slices];
            CW_UNROLL
            for (int part = 0; part < Steps; ++part) {
                CW_UNROLL
                for (int slice = part * slices; slice < (part + 1) * slices; ++slice) {
                    CW_UNROLL
                    for (int index = 0; index < 4; ++index) {
                        fragments[slice][index] = opaque(dequantise<T, Bits, WeightLayout::fragments>(
                            octets[slice], index, constants[slice / 2][index % 2]));
                    }
                }
                const uint64_t activations = wgmma_descriptor(stage.a[part], panel_bytes);
                wgmma_fence();
                CW_UNROLL
                for (int slice = 0; slice < slices; ++slice) {
                    wgmma<T, 2 * Count, false>(sums, fragments[part * slices + slice], activations + 2 * slice,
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

  private:
    [[nodiscard]] CW_DEVICE int constant_bytes() const {
        return larger(depth >> weights.group_shift, 1) * panel_columns * sizeof(uint32_t);
    }
};

} // namespace cw
