// Plain FMA, on every chip: true f32, and the instance that takes any problem.
#include "ops/gemm/products.hpp"

namespace cw::gemm {

// A lane holds 8 x 8 sums.
template <int WaveSize>
struct FmaLarge : Tile<Fma<WaveSize>, 128, 128, 2, 128 / WaveSize> {
    static constexpr double efficiency = WaveSize == 64 ? 0.4 : 0.7; // CDNA's f32 rate is its matrix cores'
};

using AnyFloat = OneOf<StridedOperand<BFloat16, float>, StridedOperand<Half, float>, StridedOperand<float>>;

void add_fma_instances(Table<Problem>& table) {
    add_product<Product<FmaLarge<32>, EitherMajor<float>>, Product<FmaLarge<64>, EitherMajor<float>>>(
        table, "fma_f32_128x128", {none, stream_k});
    add_product<Product<FmaSmall<32, 40, 2>, AnyFloat>, Product<FmaSmall<64, 25, 2>, AnyFloat>>(table, "general",
                                                                                                {split_k, none});
}

} // namespace cw::gemm
