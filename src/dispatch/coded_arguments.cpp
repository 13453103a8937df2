#include "dispatch/coded_arguments.hpp"

#include <vector>

namespace cw {
namespace {

constexpr std::array<cw_dtype, 5> scale_types = {CW_F16, CW_BF16, CW_F32, CW_F8_E4M3, CW_U8};
constexpr int64_t most_scaled = int64_t{1} << 30;

} // namespace

Argument no_zeros() {
    static const cw_tensor absent{};
    return {"zeros", absent};
}

Coding CodedArguments::checked() const {
    const auto named = [&](const char* field) { return prefix + field; };
    if ((packing != CW_PACKING_NONE) != (codes.dtype() == CW_U8)) {
        fail(CW_INVALID_ARGUMENT, "%s.dtype is %s and %spacking is %d: 4-bit codes, and nothing else, are u8",
             codes.name(), cw_dtype_name(codes.dtype()), prefix.c_str(), packing);
    }
    check_range(named("block_k").c_str(), block_k, 0, most_scaled);
    check_range(named("block_n").c_str(), block_n, 0, most_scaled);
    check_needs(zeros, scales);
    Coding coding{.packing = packing, .block_depth = Divisor::of(1), .block_lines = Divisor::of(1)};
    if (!scales.present()) return coding;

    if (!is_code(codes.dtype()))
        fail(CW_INVALID_ARGUMENT, "%s is given but %s is of %s, not of codes", scales.name(), codes.name(),
             cw_dtype_name(codes.dtype()));
    if (block_k == 0 || block_k % least_block_depth != 0)
        fail(CW_INVALID_ARGUMENT, "%sblock_k is %d: with %s it must be a positive multiple of 16", prefix.c_str(),
             block_k, scales.name());
    if (zeros.present() && codes.dtype() != CW_I8 && packing != CW_PACKING_U4)
        fail(CW_INVALID_ARGUMENT, "%s is given but %s is not of integers", zeros.name(), codes.name());
    check_limit("k, with block scales,", values(), most_scaled);
    check_limit("the number of lines with block scales", codes.size(line_axis), most_scaled);
    std::vector<int64_t> sizes(codes.shape().begin(), codes.shape().end());
    sizes[k_axis] = divide_up(values(), block_k);
    sizes[line_axis] = divide_up(sizes[line_axis], std::max(block_n, 1));
    scales.types(scale_types).sizes(sizes);
    zeros.type_of(codes).sizes(sizes);

    const auto values_of = [&](const Argument& blocks) {
        const auto bytes = static_cast<int64_t>(cw_dtype_size(blocks.dtype()));
        return BlockValues{static_cast<const char*>(blocks.data()), blocks.dtype(),
                           has_batches ? blocks.stride(0) * bytes : 0, blocks.stride(line_axis) * bytes,
                           blocks.stride(k_axis) * bytes};
    };
    return {packing,
            values_of(scales),
            values_of(zeros),
            Divisor::of(block_k),
            Divisor::of(std::max(block_n, 1)),
            static_cast<int>(std::max<int64_t>(sizes[k_axis] - 1, 0))};
}

} // namespace cw
