// One launch for a few rows, on every chip with matrix instructions.
#include "dispatch/product/instances.hpp"
#include "ops/quant/weight_only_gemm/problem.hpp"
#include "tile/product/weight_stream.hpp"

namespace cw::quant {

template <class Tile, class EightBitTile = Tile>
void add_streamed(Table<WeightOnlyProblem>& table, const char* name) {
    add_product<Product<Tile, KMajor<BFloat16, Half>, Weights<4>>,
                Product<EightBitTile, KMajor<BFloat16, Half>, Weights<8>>>(table, name, {Split::none});
}

void add_stream_instances(Table<WeightOnlyProblem>& table) {
    add_streamed<StreamTile<Mma, 8, 16, 3, 3, 16>>(table, "mma_8x16_stream");
    add_streamed<StreamTile<Mma, 16, 32, 2, 2, 26>, StreamTile<Mma, 16, 32, 1, 2, 26>>(table, "mma_16x32_stream");
    add_streamed<StreamTile<Mfma<>, 16, 32, 3, 2, 15>>(table, "mfma_16x32_stream");
    add_streamed<StreamTile<Wmma, 16, 16, 2, 2, 10>>(table, "wmma_16x16_stream");
}

} // namespace cw::quant
