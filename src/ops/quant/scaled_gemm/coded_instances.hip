// Codes with scales along k, codes that a chip must widen, and the instance that takes any problem.
#include "dispatch/product/instances.hpp"
#include "ops/quant/scaled_gemm/problem.hpp"
#include "tile/product/coded_tiles.hpp"
#include "tile/product/widened_operand.hpp"

namespace cw::quant {
namespace {

struct Adding {
    Table<ScaledProblem>& table;

    template <class... Products>
    void add(const char* name) const {
        add_product<Products...>(table, name, {Split::none, Split::split_k, Split::stream_k});
    }
    template <class Tile, class... Types>
    void promoted(const char* name) const {
        add<Promoted<Tile, Types>...>(name);
    }
    template <class Tile, class... Codes>
    void microscaled(const char* name) const {
        add<Scaled<Tile, OneOf<MicroscaledOperand<DenseOperand<Codes>, CodedView>>>...>(name);
    }
    template <class... Tiles>
    void widened(const char* name) const {
        add<Scaled<Tiles, KMajor<BFloat16, Half>, Widened<CodedView>>...>(name);
    }
};

} // namespace

template <int WaveSize>
using Exact = Scaled<FmaSmall<WaveSize, 15>, OneOf<StridedOperand<int8_t, int32_t>>>;
template <int WaveSize>
using Decoded = Scaled<FmaSmall<WaveSize, 5>, OneOf<DecodedOperand<CodedView, Start>>>;

void add_coded_instances(Table<ScaledProblem>& table) {
    for_each_block_scaled_tile(Adding{table});
    for_each_widening_tile(Adding{table});
    add_product<Exact<32>, Exact<64>, Decoded<32>, Decoded<64>>(table, "general", {Split::none, Split::split_k});
}

} // namespace cw::quant
