// MFMA, WMMA and mma.sync, and the instance that takes any problem.
#include "dispatch/product/instances.hpp"
#include "ops/quant/weight_only_gemm/problem.hpp"
#include "tile/product/dense_operand.hpp"
#include "tile/product/gathered_operand.hpp"
#include "tile/product/weight_operand.hpp"

namespace cw::quant {

// A tile is one panel wide, with four waves side by side.
template <class Unit, int M, int WaveRows, int Resident, int StepsInFlight, int EfficiencyPercent>
struct PanelTile : Tile<Unit, M, panel_columns, WaveRows, 4> {
    static constexpr int resident = Resident, steps_in_flight = StepsInFlight;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
};

struct MfmaInterwave : PanelTile<Mfma<>, 128, 1, 2, 1, 60> {
    static constexpr Overlap overlap = Overlap::interwave;
};

// Bound by memory: three steps of four blocks keep 48 KiB of 4-bit codes in flight on each compute unit.
using MfmaFewRows = PanelTile<Mfma<>, 32, 1, 4, 3, 40>;

// gfx90a boosts f16 (see MfmaAtom), which takes more registers than four blocks leave.
struct MfmaFewHalfRows : MfmaFewRows {
    static constexpr int resident = compiling_with<feature::flushes_subnormal_products> ? 2 : 4;
};

struct DequantisedView {
    int64_t outer;
    int64_t depth;
    PackedWeights weights;

    static DequantisedView of(const PackedWeights& weights) { return {weights.n, weights.depth, weights}; }
    [[nodiscard]] CW_DEVICE float at(int64_t column, int64_t position) const {
        return weights.weight(column, static_cast<int>(position));
    }
};

template <int WaveSize>
using General = Product<FmaSmall<WaveSize, 10>, OneOf<GatheredOperand<Activations, sixteen_bit_dtypes>>,
                        OneOf<GatheredOperand<DequantisedView, sixteen_bit_dtypes>>>;

template <class Tile, class EightBitTile = Tile>
void add(Table<WeightOnlyProblem>& table, const char* name) {
    add_product<Product<Tile, KMajor<BFloat16, Half>, Weights<4>>,
                Product<EightBitTile, KMajor<BFloat16, Half>, Weights<8>>>(
        table, name, {Split::none, Split::split_k, Split::stream_k});
}

void add_tiled_instances(Table<WeightOnlyProblem>& table) {
    // Twice the rows halve the unpacking for each product.
    add_product<Product<PanelTile<Mfma<32>, 256, 1, 1, 1, 72>, KMajor<BFloat16, Half>, Weights<4>>>(
        table, "mfma_256x128", {Split::none, Split::stream_k});
    add<PanelTile<Mfma<>, 128, 1, 2, 1, 65>>(table, "mfma_128x128_intrawave");
    add<MfmaInterwave>(table, "mfma_128x128_interwave");
    add_product<Product<MfmaFewRows, KMajor<BFloat16>, Weights<4>>, Product<MfmaFewRows, KMajor<BFloat16>, Weights<8>>,
                Product<MfmaFewHalfRows, KMajor<Half>, Weights<4>>, Product<MfmaFewHalfRows, KMajor<Half>, Weights<8>>>(
        table, "mfma_32x128", {Split::none, Split::split_k, Split::stream_k});
    add<PanelTile<Wmma, 128, 2, 2, 1, 60>>(table, "wmma_128x128");
    add<PanelTile<Wmma, 16, 1, 4, 2, 30>>(table, "wmma_16x128");
    add<PanelTile<Mma, 128, 2, 1, 2, 70>>(table, "mma_128x128");
    add<PanelTile<Mma, 16, 1, 3, 5, 30>, PanelTile<Mma, 16, 1, 3, 3, 30>>(table, "mma_16x128");
    add_product<General<32>, General<64>>(table, "general", {Split::none, Split::split_k});
}

} // namespace cw::quant
