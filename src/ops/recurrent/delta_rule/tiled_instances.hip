#include "ops/recurrent/delta_rule/head_keys.hpp"
#include "ops/recurrent/delta_rule/instances.hpp"

namespace cw::recurrent {

Methods tiled_delta_methods() {
    Methods methods;
    add_method<DeltaKernels<MmaUnit, WalkShape<32, 128, 2, 2>, HeadKeys, Rule::delta, 18>>(methods, "mma",
                                                                                           tiled_gradient);
    add_method<DeltaKernels<MfmaUnit, WalkShape<32, 128, 1>, HeadKeys, Rule::delta, 15>>(methods, "mfma",
                                                                                         tiled_gradient);
    add_method<DeltaKernels<WmmaUnit, WalkShape<16, 128, 2>, HeadKeys, Rule::delta, 20>>(methods, "wmma",
                                                                                         tiled_gradient);
    add_method<DeltaKernels<DeepMfmaUnit, WalkShape<32, 128, 2>, HeadKeys, Rule::delta, 12>>(methods, "mfma",
                                                                                             tiled_gradient);
    add_method<DeltaKernels<CompactWmmaUnit, WalkShape<16, 128, 2>, HeadKeys, Rule::delta, 15>>(methods, "wmma",
                                                                                                tiled_gradient);
    return methods;
}

} // namespace cw::recurrent
