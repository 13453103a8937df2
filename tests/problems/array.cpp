#include "problems/array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>

namespace problems {
namespace {

// A floating-point type narrower than f32.
struct Format {
    enum Specials : uint8_t { ieee, one_nan, nan_for_minus_zero };
    int bits;
    int mantissa_bits;
    int bias;
    Specials specials;

    [[nodiscard]] uint32_t sign() const { return 1U << (bits - 1); }
    [[nodiscard]] uint32_t largest() const {
        if (specials == ieee) return sign() - (1U << mantissa_bits) - 1;
        return sign() - (specials == one_nan ? 2 : 1);
    }
};

std::optional<Format> narrow_format(cw_dtype dtype) {
    switch (dtype) {
    case CW_F16: return Format{16, 10, 15, Format::ieee};
    case CW_BF16: return Format{16, 7, 127, Format::ieee};
    case CW_F8_E4M3: return Format{8, 3, 7, Format::one_nan};
    case CW_F8_E5M2: return Format{8, 2, 15, Format::ieee};
    case CW_F8_E4M3_FNUZ: return Format{8, 3, 8, Format::nan_for_minus_zero};
    case CW_F8_E5M2_FNUZ: return Format{8, 2, 16, Format::nan_for_minus_zero};
    default: return std::nullopt;
    }
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

double decode(const Format& format, uint32_t code) {
    const uint32_t magnitude = code & (format.sign() - 1);
    const double sign = (code & format.sign()) != 0 ? -1 : 1;
    if (format.specials == Format::nan_for_minus_zero && code == format.sign()) return NAN;
    if (magnitude > format.largest()) {
        return format.specials == Format::ieee && magnitude == format.largest() + 1 ? sign * INFINITY : NAN;
    }
    const int exponent = std::max(static_cast<int>(magnitude >> format.mantissa_bits), 1);
    const uint32_t significand = magnitude - ((exponent - 1U) << format.mantissa_bits);
    return sign * significand * power_of_two(exponent - format.bias - format.mantissa_bits);
}

uint32_t encode(const Format& format, double value) {
    if (std::isnan(value)) return format.specials == Format::nan_for_minus_zero ? format.sign() : format.sign() - 1;
    const double size = std::min(std::abs(value), 0x1p200);
    const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023 + format.bias, 1);
    const double units = size * power_of_two(format.bias + format.mantissa_bits - exponent);
    const auto significand = static_cast<uint32_t>((units + 0x1p52) - 0x1p52); // the sum rounds to nearest even
    const uint32_t magnitude = std::min(significand + ((exponent - 1U) << format.mantissa_bits),
                                        format.largest() + (format.specials == Format::ieee ? 1 : 0));
    if (magnitude == 0 && format.specials == Format::nan_for_minus_zero) return 0;
    return magnitude | (std::signbit(value) ? format.sign() : 0);
}

template <class T>
T read(const char* bytes, int64_t index) {
    T value;
    std::memcpy(&value, bytes + index * static_cast<int64_t>(sizeof(T)), sizeof value);
    return value;
}

template <class T>
void write(char* bytes, int64_t index, T value) {
    std::memcpy(bytes + index * static_cast<int64_t>(sizeof(T)), &value, sizeof value);
}

} // namespace

std::string to_text(const Sizes& sizes) {
    std::string text = "[";
    for (const int64_t size : sizes) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
    return text + "]";
}

int64_t element_count(const Sizes& sizes) {
    constexpr int64_t most = int64_t{1} << 40;
    int64_t count = 1;
    for (const int64_t size : sizes) {
        if (size < 0) throw BadInput("the sizes " + to_text(sizes) + " must not be negative");
        if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > most) {
            throw BadInput("the sizes " + to_text(sizes) + " make more than 2^40 elements");
        }
    }
    return std::ranges::find(sizes, 0) != sizes.end() ? 0 : count;
}

bool is_complex(cw_dtype dtype) { return dtype == CW_C64 || dtype == CW_C128; }

bool is_floating(cw_dtype dtype) {
    return dtype == CW_F32 || dtype == CW_F64 || is_complex(dtype) || narrow_format(dtype).has_value();
}

double round_to(cw_dtype dtype, double value) {
    if (const auto format = narrow_format(dtype)) return decode(*format, encode(*format, value));
    if (dtype == CW_F32 || dtype == CW_C64) return static_cast<float>(value);
    return is_floating(dtype) ? value : std::nearbyint(value);
}

Array::Array(cw_dtype dtype, Sizes sizes)
    : dtype_(dtype), sizes_(std::move(sizes)), count_(element_count(sizes_)), element_bytes_(cw_dtype_size(dtype)),
      bytes_(count_ * element_bytes_) {}

double Array::at(int64_t index) const {
    if (const auto format = narrow_format(dtype_)) {
        return decode(*format, format->bits == 16 ? read<uint16_t>(bytes(), index) : read<uint8_t>(bytes(), index));
    }
    switch (dtype_) {
    case CW_F32: return read<float>(bytes(), index);
    case CW_F64: return read<double>(bytes(), index);
    case CW_C64: return read<float>(bytes(), 2 * index);
    case CW_C128: return read<double>(bytes(), 2 * index);
    default: return static_cast<double>(integer_at(index));
    }
}

std::complex<double> Array::complex_at(int64_t index) const {
    if (dtype_ == CW_C64) return {at(index), read<float>(bytes(), 2 * index + 1)};
    return {at(index), dtype_ == CW_C128 ? read<double>(bytes(), 2 * index + 1) : 0};
}

int64_t Array::integer_at(int64_t index) const {
    switch (dtype_) {
    case CW_I8: return read<int8_t>(bytes(), index);
    case CW_U8:
    case CW_BOOL: return read<uint8_t>(bytes(), index);
    case CW_I32: return read<int32_t>(bytes(), index);
    case CW_I64: return read<int64_t>(bytes(), index);
    default: throw std::logic_error("integer_at needs an integer array");
    }
}

void Array::set(int64_t index, double value) {
    if (const auto format = narrow_format(dtype_)) {
        const uint32_t code = encode(*format, value);
        return format->bits == 16 ? write(bytes(), index, static_cast<uint16_t>(code))
                                  : write(bytes(), index, static_cast<uint8_t>(code));
    }
    switch (dtype_) {
    case CW_F32: return write(bytes(), index, static_cast<float>(value));
    case CW_F64: return write(bytes(), index, value);
    case CW_C64: return write(bytes(), index, std::complex<float>(static_cast<float>(value)));
    case CW_C128: return write(bytes(), index, std::complex<double>(value));
    default: return set_integer(index, std::llrint(value));
    }
}

void Array::set_complex(int64_t index, std::complex<double> value) {
    if (dtype_ == CW_C64) return write(bytes(), index, std::complex<float>(value));
    if (dtype_ == CW_C128) return write(bytes(), index, value);
    set(index, value.real());
}

void Array::set_integer(int64_t index, int64_t value) {
    if (is_floating(dtype_)) return set(index, static_cast<double>(value));
    std::memcpy(bytes() + index * element_bytes_, &value, element_bytes_); // the host is little-endian
}

std::vector<float> Array::floats() const {
    std::vector<float> values(count_);
    for (int64_t index = 0; index < count_; ++index) values[index] = static_cast<float>(at(index));
    return values;
}

Array Array::converted(cw_dtype dtype) const {
    if (dtype == dtype_) return *this;
    if ((is_complex(dtype_) && !is_complex(dtype)) || (is_floating(dtype_) && !is_floating(dtype))) {
        throw BadInput(std::string(cw_dtype_name(dtype_)) + " values cannot be read as " + cw_dtype_name(dtype));
    }
    Array result(dtype, sizes_);
    for (int64_t index = 0; index < count_; ++index) {
        if (is_floating(dtype)) {
            result.set_complex(index, complex_at(index));
            continue;
        }
        result.set_integer(index, integer_at(index));
        if (result.integer_at(index) != integer_at(index)) {
            throw BadInput(std::to_string(integer_at(index)) + " does not fit in " + cw_dtype_name(dtype));
        }
    }
    return result;
}

void Array::reshape(Sizes sizes) {
    if (element_count(sizes) != count_) throw std::logic_error("a reshape must keep the number of elements");
    sizes_ = std::move(sizes);
}

Array reals(cw_dtype dtype, const std::vector<double>& values, const Sizes& sizes) {
    Array array(dtype, sizes.empty() ? Sizes{std::ssize(values)} : sizes);
    for (int64_t index = 0; index < array.count(); ++index) array.set(index, values.at(index));
    return array;
}

Array integers(cw_dtype dtype, const Sizes& values, const Sizes& sizes) {
    Array array(dtype, sizes.empty() ? Sizes{std::ssize(values)} : sizes);
    for (int64_t index = 0; index < array.count(); ++index) array.set_integer(index, values.at(index));
    return array;
}

} // namespace problems
