#include "ops/gemm/products.hpp"

namespace cw::gemm {

struct MfmaF32 : MfmaMedium {
    static constexpr double efficiency = 0.85;
};

void add_mfma_instances(Table<Problem>& table) {
    add_product<SixteenBit<MfmaLarge>>(table, "mfma_256x256", {none, stream_k});
    add_product<SixteenBit<MfmaMedium>>(table, "mfma_128x128", {none, split_k, stream_k});
    add_product<FewRows<MfmaFewRows>>(table, "mfma_32x64", {none, split_k});
    add_product<Strided<SmallTile<Mfma<>, 2, 10>>>(table, "mfma_64x64_strided", {none, split_k});
    add_product<Product<MfmaF32, EitherMajor<float>>>(table, "mfma_f32_128x128", {none, stream_k});
}

} // namespace cw::gemm
