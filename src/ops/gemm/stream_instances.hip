// One launch for a few rows, on every chip with matrix instructions.
#include "ops/gemm/products.hpp"

namespace cw::gemm {

template <class Tile>
using Streamed = Product<Tile, KMajor<BFloat16, Half>>;

void add_stream_instances(Table<Problem>& table) {
    add_product<Streamed<StreamTile<Mma, 8, 16, 4, 2, 8>>>(table, "mma_8x16_stream", {none});
    add_product<Streamed<StreamTile<Mma, 16, 32, 2, 2, 20>>>(table, "mma_16x32_stream", {none});
    add_product<Streamed<StreamTile<Mfma<>, 16, 16, 4, 2, 30>>>(table, "mfma_16x16_stream", {none});
    add_product<Streamed<StreamTile<Wmma, 16, 16, 2, 2, 20>>>(table, "wmma_16x16_stream", {none});
}

} // namespace cw::gemm
