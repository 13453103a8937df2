#include "dispatch/product/instances.hpp"
#include "ops/quant/weight_only_gemm/problem.hpp"
#include "tile/hopper/weight_source.hpp"
#include "tile/hopper/wgmma_kernel.hpp"

namespace cw::quant {

template <int M, int Steps, int Resident, int EfficiencyPercent>
struct WgmmaPanel : WgmmaTile<M, panel_columns, EfficiencyPercent> {
    static constexpr int resident = Resident, steps_a_stage = Steps;
};

template <class Tile, class ByteTile = Tile>
void add(Table<WeightOnlyProblem>& table, const char* name) {
    add_product<Product<Tile, KMajor<BFloat16, Half>, Weights<4>>,
                Product<ByteTile, KMajor<BFloat16, Half>, Weights<8>>>(table, name,
                                                                       {Split::none, Split::split_k, Split::stream_k});
}

void add_wgmma_instances(Table<WeightOnlyProblem>& table) {
    add<WgmmaPanel<256, 1, 1, 95>>(table, "wgmma_256x128");
    add<WgmmaPanel<128, 2, 1, 85>>(table, "wgmma_128x128");
    add<WgmmaPanel<64, 2, 2, 70>, WgmmaPanel<64, 1, 2, 70>>(table, "wgmma_64x128");
    // Three blocks a unit leave too few registers for two steps of bytes.
    add<WgmmaPanel<16, 2, 3, 24>, WgmmaPanel<16, 1, 3, 24>>(table, "wgmma_16x128");
}

} // namespace cw::quant
