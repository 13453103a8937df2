// An expert's k is short, so the largest tiles would gain nothing. `general` takes any problem, in true f32.
#include "dispatch/product/instances.hpp"
#include "ops/moe/weight_gradient/problem.hpp"

namespace cw::moe {

using AnyFloat = OneOf<StridedOperand<BFloat16, float>, StridedOperand<Half, float>, StridedOperand<float>>;

void add_tiled_instances(Table<WeightGradientProblem>& table) {
    add_product<RaggedSixteenBit<MfmaMedium>>(table, "mfma_128x128", {Split::none});
    add_product<RaggedSixteenBit<WmmaMedium>>(table, "wmma_128x128", {Split::none});
    add_product<RaggedSixteenBit<MmaMedium>>(table, "mma_128x128", {Split::none});
    add_product<Ragged<FmaSmall<32, 10, 2>, AnyFloat>, Ragged<FmaSmall<64, 10, 2>, AnyFloat>>(table, "general",
                                                                                              {Split::none});
}

} // namespace cw::moe
