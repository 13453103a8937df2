// Experts of codes, on every chip. `general_codes` takes any of them, in true f32.
#include "dispatch/product/instances.hpp"
#include "ops/moe/gemm/problem.hpp"
#include "ops/moe/gemm/tiled_task.hpp"
#include "tile/product/coded_tiles.hpp"

namespace cw::moe {
namespace {

struct Adding {
    Table<GemmProblem>& table;

    template <class Tile, class... Types>
    void promoted(const char* name) const {
        add_product<Promoted<Tile, Types>...>(table, name, {Split::none});
    }
    template <class Tile, class... Codes>
    void microscaled(const char* name) const {
        add_product<Grouped<Tile, OneOf<MicroscaledOperand<ListedRows<Codes>, InputRows>>,
                            OneOf<MicroscaledOperand<Experts<Codes, Major::k>, ExpertWeights>>>...>(table, name,
                                                                                                    {Split::none});
    }
    template <class... Tiles>
    void widened(const char* name) const {
        add_product<Widening<Tiles>...>(table, name, {Split::split_k, Split::none});
    }
};

} // namespace

struct DecodedExperts : DecodedOperand<ExpertWeights, ExpertColumns> {
    static constexpr DtypeSet dtypes = code_dtypes;
};

template <int WaveSize>
using Decoded = Grouped<WideningTile<Fma<WaveSize>, 32, WaveSize, 2, 1, 4>, OneOf<DecodedOperand<InputRows, StripRows>>,
                        OneOf<DecodedExperts>>;

void add_coded_instances(Table<GemmProblem>& table) {
    for_each_block_scaled_tile(Adding{table});
    for_each_widening_tile(Adding{table});
    add_product<Decoded<32>, Decoded<64>>(table, "general_codes", {Split::none});
}

} // namespace cw::moe
