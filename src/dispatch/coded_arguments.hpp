// The arguments that say what the codes of a product's operand mean.
#pragma once

#include "dispatch/arguments.hpp"
#include "tile/product/coded_view.hpp"

namespace cw {

constexpr std::array<cw_dtype, 6> code_types = {CW_I8, CW_F8_E4M3, CW_F8_E5M2, CW_F8_E4M3_FNUZ, CW_F8_E5M2_FNUZ, CW_U8};
constexpr std::array<cw_dtype, 9> codes_and_floats = {CW_F16,     CW_BF16,         CW_F32,          CW_I8, CW_F8_E4M3,
                                                      CW_F8_E5M2, CW_F8_E4M3_FNUZ, CW_F8_E5M2_FNUZ, CW_U8};

struct CodedArguments {
    std::string prefix; // of the names of the fields, such as "b_"
    Argument codes;
    Argument scales;
    Argument zeros;
    cw_packing packing;
    int32_t block_k;
    int32_t block_n;
    // Of the three tensors. The other axes are the batch and, if there is one, `line_axis`.
    int k_axis;
    int line_axis;
    bool has_batches = false;

    [[nodiscard]] int64_t values() const { return codes.size(k_axis) * (packing != CW_PACKING_NONE ? 2 : 1); }
    [[nodiscard]] Coding checked() const;
};

// For an operand that has no zero points.
Argument no_zeros();

} // namespace cw
