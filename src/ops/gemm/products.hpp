#pragma once

#include "dispatch/product/instances.hpp"
#include "ops/gemm/problem.hpp"
#include "tile/product/dense_operand.hpp"

namespace cw::gemm {

using enum Split;

template <class Tile>
using SixteenBit = Product<Tile, EitherMajor<BFloat16, Half>>;

// So small an A costs little to pack, which halves the kernels.
template <class Tile>
using FewRows = Product<Tile, KMajor<BFloat16, Half>, EitherMajor<BFloat16, Half>>;

template <class Tile>
using Strided = Product<Tile, OneOf<StridedOperand<BFloat16>, StridedOperand<Half>>>;

} // namespace cw::gemm
