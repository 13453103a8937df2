// A matrix of codes as a checkpoint stores it: 4 or 8 bits each, with any scales and zero points for blocks of them.
//
// Sources find their lines through `line_of(view, start, line, outer)`, which gives line `line` of the tile of `outer`
// lines at `start`. A line past the edge is some other line, as what comes of it is never stored.
#pragma once

#include <string>

#include "tile/divisor.hpp"
#include "tile/floats.hpp"
#include "tile/product/operand.hpp"

namespace cw {

constexpr DtypeSet code_dtypes = float8_dtypes | dtype_set<int8_t> | 1U << CW_U8;
constexpr DtypeSet wide_dtypes = sixteen_bit_dtypes | dtype_set<float>;
constexpr int least_block_depth = 16;

CW_HOST_DEVICE constexpr bool is_code(cw_dtype dtype) { return (code_dtypes >> dtype & 1U) != 0; }

// Such sums are exact.
inline bool has_integer_sums(OperandFormat a, OperandFormat b) {
    return a.dtype == CW_I8 && b.dtype == CW_I8 && (a.scaling | b.scaling) == scaling::none;
}

// A value for each block, with strides in bytes; absent if it has no type.
struct BlockValues {
    const char* data;
    cw_dtype dtype;
    int64_t batch_stride;
    int64_t line_stride;
    int64_t k_stride;

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return dtype != CW_NONE; }
    [[nodiscard]] CW_DEVICE const char* line(int64_t batch, int64_t line) const {
        return data + batch * batch_stride + line * line_stride;
    }
};

// Calls `visit` with what a scale of this type is loaded as, and with what turns that into a float.
template <class Visit>
CW_DEVICE void with_scale_type(cw_dtype dtype, const Visit& visit) {
    if (dtype == CW_U8) return visit(uint8_t{}, [](uint32_t bits) CW_INLINE_LAMBDA { return from_e8m0(bits); });
    if (dtype == CW_F8_E4M3)
        return visit(uint8_t{},
                     [](uint32_t bits) CW_INLINE_LAMBDA { return Float8Format::of(CW_F8_E4M3).decode(bits & 0x7FU); });
    if (dtype == CW_F32) return visit(uint32_t{}, [](uint32_t bits) CW_INLINE_LAMBDA { return bit_cast<float>(bits); });
    if (dtype == CW_NONE) return visit(std::false_type{}, [](uint32_t /*bits*/) CW_INLINE_LAMBDA { return 1.0F; });
    visit(uint16_t{}, [=](uint32_t bits) CW_INLINE_LAMBDA { return PendingFloat(bits).value(dtype); });
}

template <class Stored>
CW_DEVICE uint32_t load_scale([[maybe_unused]] const char* address) {
    if constexpr (std::is_integral_v<Stored>) {
        return load_constant<Stored>(address);
    } else {
        return 0;
    }
}

struct Coding {
    cw_packing packing;
    BlockValues scales;
    BlockValues zeros;
    Divisor block_depth;
    Divisor block_lines;
    int last_block; // along k

    [[nodiscard]] CW_HOST_DEVICE int codes_a_byte() const { return packing != CW_PACKING_NONE ? 2 : 1; }
    [[nodiscard]] CW_DEVICE int block_of(int k) const { return smaller(block_depth.divide(k).quotient, last_block); }

    // A load and its meaning are apart, so that nothing waits between them.
    [[nodiscard]] CW_DEVICE uint32_t fetch_scale(const char* address) const {
        if (!scales.present()) return 0;
        if (scales.dtype == CW_F32) return load_scale<uint32_t>(address);
        return scales.dtype == CW_F16 || scales.dtype == CW_BF16 ? load_scale<uint16_t>(address)
                                                                 : load_scale<uint8_t>(address);
    }
    [[nodiscard]] CW_DEVICE float scale_of(uint32_t bits) const {
        float scale = 0;
        with_scale_type(scales.dtype,
                        [&](auto /*stored*/, const auto& decode) CW_INLINE_LAMBDA { scale = decode(bits); });
        return scale;
    }
    [[nodiscard]] CW_DEVICE uint32_t fetch_zero(const char* address) const {
        return zeros.present() ? load_constant<uint8_t>(address) : (packing == CW_PACKING_U4 ? 8 : 0);
    }
    [[nodiscard]] CW_DEVICE float zero_of(uint32_t bits) const {
        return static_cast<float>(packing == CW_PACKING_U4 ? static_cast<int>(bits & 15U) : static_cast<int8_t>(bits));
    }

    // Whether offsets along a line's scales have 32 bits.
    [[nodiscard]] bool has_near_blocks() const {
        return larger(scales.k_stride, zeros.k_stride) * last_block < window_bytes;
    }

    [[nodiscard]] OperandFormat format(cw_dtype dtype, Major major = Major::k) const {
        return {dtype, 8 * static_cast<int>(cw_dtype_size(dtype)) / codes_a_byte(), major, scaling_for(dtype)};
    }

    [[nodiscard]] std::string summary(const std::string& prefix) const {
        std::string codes = packing == CW_PACKING_NONE ? "" : " " + prefix + (packing == CW_PACKING_U4 ? "u4" : "e2m1");
        if (!scales.present()) return codes;
        return codes + " " + prefix + "blocks=" + std::to_string(block_lines.value) + "x" +
               std::to_string(block_depth.value);
    }

  private:
    [[nodiscard]] Scalings scaling_for(cw_dtype dtype) const {
        if (!scales.present()) return scaling::none;
        if (!is_float8(dtype) && packing != CW_PACKING_E2M1) return scaling::other;
        if (scales.dtype == CW_F32 && packing == CW_PACKING_NONE && block_depth.value % step_bytes == 0)
            return block_lines.value % 128 == 0 ? scaling::tiles : scaling::steps;
        const bool has_words = scales.k_stride == 1 && is_aligned(scales.data, 4) && block_lines.value == 1 &&
                               (scales.batch_stride | scales.line_stride | (last_block + 1)) % 4 == 0;
        if (has_words && scales.dtype == CW_U8 && block_depth.value == 32) return scaling::mx;
        return has_words && scales.dtype == CW_F8_E4M3 && block_depth.value == 16 ? scaling::nv : scaling::other;
    }
};

// One line. Strides are in bytes.
struct CodedLine {
    const char* data;
    const char* scales;
    const char* zeros;
    int64_t k_stride;
    int64_t scale_stride;
    int64_t zero_stride;

    [[nodiscard]] CW_DEVICE float at(cw_dtype dtype, const Coding& coding, int64_t k) const {
        if (!is_code(dtype)) return AnyFloats{const_cast<char*>(data) + k * k_stride, dtype}.read()[0];
        const bool is_packed = coding.packing != CW_PACKING_NONE;
        const uint32_t byte = load<uint8_t>(data + (is_packed ? k / 2 : k) * k_stride);
        const uint32_t code = is_packed ? byte >> k % 2 * 4 : byte;
        const int block = coding.block_of(static_cast<int>(k & INT32_MAX));
        const float value = is_float8(dtype) ? Float8Format::of(dtype).decode(code)
                            : coding.packing == CW_PACKING_E2M1
                                ? from_e2m1(code)
                                : coding.zero_of(code) - coding.zero_of(coding.fetch_zero(zeros + block * zero_stride));
        return value * coding.scale_of(coding.fetch_scale(scales + block * scale_stride));
    }
};

// Its depth counts stored elements.
struct CodedView : MatrixView {
    Coding coding{};

    [[nodiscard]] CW_HOST_DEVICE int64_t values() const { return depth * coding.codes_a_byte(); }
    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): planners take a view by its own type
    [[nodiscard]] OperandFormat format() const { return coding.format(dtype, major); }

    [[nodiscard]] CW_DEVICE CodedLine line(int64_t batch, int64_t wanted) const {
        const int64_t index = smaller(wanted, outer - 1);
        const int bytes = is_code(dtype) ? 1 : float_bytes(dtype);
        const int block = coding.block_lines.divide(static_cast<int>(index & INT32_MAX)).quotient;
        return {static_cast<const char*>(data) + (batch * batch_stride + index * outer_stride) * bytes,
                coding.scales.line(batch, block),
                coding.zeros.line(batch, block),
                k_stride * bytes,
                coding.scales.k_stride,
                coding.zeros.k_stride};
    }
};

// What is the same for all of a view's lines.
struct LineFormat {
    cw_dtype dtype;
    int64_t values;
    const Coding& coding;
};

CW_DEVICE LineFormat line_format(const CodedView& view) { return {view.dtype, view.values(), view.coding}; }

CW_DEVICE CodedLine line_of(const CodedView& view, Start start, int line, int /*outer*/) {
    return view.line(start.batch, start.outer + line);
}

} // namespace cw
