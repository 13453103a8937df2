// Hopper's instances for scales along k, and for codes that it must widen.
#include "dispatch/product/instances.hpp"
#include "ops/quant/scaled_gemm/problem.hpp"
#include "tile/hopper/block_scaled_source.hpp"
#include "tile/hopper/scaled_epilogue.hpp"
#include "tile/hopper/wgmma_kernel.hpp"
#include "tile/hopper/widening_source.hpp"
#include "tile/product/coded_tiles.hpp"

namespace cw::quant {
namespace {

struct Adding {
    Table<ScaledProblem>& table;

    template <class NibbleTile, class ByteTile>
    void widened(const char* name) const {
        add_product<Scaled<NibbleTile, KMajor<BFloat16, Half>, Widened<CodedView, 4>>,
                    Scaled<ByteTile, KMajor<BFloat16, Half>, Widened<CodedView, 8>>>(
            table, name, {Split::none, Split::split_k, Split::stream_k});
    }
};

} // namespace

void add_coded_wgmma_instances(Table<ScaledProblem>& table) {
    using enum Split;
    add_product<Promoted<WgmmaTile<128, 256, 95, 2>, E4M3>>(table, "wgmma_blocks_128x256_cluster2", {none, stream_k});
    add_product<Promoted<WgmmaTile<128, 128, 80>, E4M3>>(table, "wgmma_blocks_128x128", {none, split_k, stream_k});
    add_product<Promoted<WgmmaTile<64, 128, 50>, E4M3>>(table, "wgmma_blocks_64x128", {none, split_k});
    for_each_widening_wgmma_tile(Adding{table});
}

} // namespace cw::quant
