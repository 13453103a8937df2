// Each family of chips has a tile for many tokens, and one for decoding. `general` takes any floats, in true f32.
#include "dispatch/product/instances.hpp"
#include "ops/moe/gemm/problem.hpp"
#include "ops/moe/gemm/tiled_task.hpp"

namespace cw::moe {

// Bound by memory: on CDNA, two steps of three blocks keep 96 KiB of weights in flight on each compute unit.
template <class Unit, int WaveColumns, int Resident, int StepsInFlight, int EfficiencyPercent>
struct DecodingTile : Tile<Unit, 32, 128, 1, WaveColumns> {
    static constexpr int resident = Resident, steps_in_flight = StepsInFlight;
    static constexpr double efficiency = EfficiencyPercent / 100.0;
};

template <class Tile>
using Int8 = Grouped<Tile, OneOf<ListedRows<int8_t>>, OneOf<Experts<int8_t, Major::k>>>;

template <int WaveSize>
using General =
    Grouped<DecodingTile<Fma<WaveSize>, 256 / WaveSize, 2, 1, 10>, OneOf<StridedRows>, OneOf<StridedExperts>>;

void add_tiled_instances(Table<GemmProblem>& table) {
    using enum Split;
    add_product<SixteenBit<MfmaLarge>>(table, "mfma_256x256", {none});
    add_product<SixteenBit<MfmaMedium>>(table, "mfma_128x128", {atomic, none});
    add_product<SixteenBit<DecodingTile<Mfma<>, 4, 3, 2, 40>>>(table, "mfma_32x128", {split_k, atomic, none});
    add_product<SixteenBit<WmmaMedium>>(table, "wmma_128x128", {atomic, none});
    add_product<SixteenBit<DecodingTile<Wmma, 8, 3, 2, 35>>>(table, "wmma_32x128", {split_k, atomic, none});
    add_product<SixteenBit<MmaMedium>>(table, "mma_128x128", {atomic, none});
    add_product<SixteenBit<DecodingTile<Mma, 4, 2, 3, 45>>>(table, "mma_32x128", {split_k, atomic, none});
    add_product<Int8<MfmaMedium>, Int8<WmmaMedium>, Int8<MmaEightWaves>>(table, "i8_128x128", {none});
    add_product<Int8<DecodingTile<Mfma<>, 4, 3, 2, 30>>, Int8<DecodingTile<Wmma, 8, 3, 2, 30>>,
                Int8<DecodingTile<Mma, 4, 2, 3, 30>>>(table, "i8_32x128", {split_k, none});
    add_product<General<32>, General<64>>(table, "general", {atomic, none});
}

} // namespace cw::moe
