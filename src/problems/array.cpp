#include "problems/array.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>
#include <tuple>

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

// With the fewest digits that tell it from its neighbours.
template <class Real>
std::string digits_of(Real value) {
    char digits[32];
    return {digits, std::to_chars(digits, std::end(digits), value, std::chars_format::general).ptr};
}

[[noreturn]] void refuse(const Array& array, int64_t index, double value, const std::string& reason) {
    std::string text = digits_of(value);
    if (array.element_bytes() <= 4 || array.dtype() == CW_C64) text = digits_of(static_cast<float>(value));
    if (!is_floating(array.dtype())) text = std::to_string(array.integer_at(index));
    throw BadInput(text + " " + reason + " (element " + array.position(index) + ")");
}

Array as_floats(const Array& array, cw_dtype dtype) {
    const std::string name = cw_dtype_name(dtype);
    const double largest = range_of(dtype).largest;
    const bool has_infinity = std::isinf(round_to(dtype, INFINITY));
    // A type with no infinity saturates, so its rounding hides an overflow; but not that of half the value.
    const auto fits = [&](double value) {
        if (!(std::abs(value) > largest)) return true;
        return std::isinf(value) ? has_infinity : std::abs(round_to(dtype, value / 2)) <= largest / 2;
    };
    int64_t greatest = 0;
    double greatest_part = 0;
    for (int64_t index = 0; index < array.count(); ++index) {
        const std::complex<double> value = array.complex_at(index);
        for (const double part : {value.real(), value.imag()}) {
            if (!fits(part)) refuse(array, index, part, "does not fit in " + name);
            if (std::abs(part) > std::abs(greatest_part)) std::tie(greatest, greatest_part) = std::pair(index, part);
        }
    }
    if (greatest_part != 0 && round_to(dtype, greatest_part) == 0) {
        refuse(array, greatest, greatest_part, "is the largest value, and would be 0 in " + name);
    }
    return array.rounded(dtype);
}

Array as_integers(const Array& array, cw_dtype dtype) {
    const std::string too_large = std::string("does not fit in ") + cw_dtype_name(dtype);
    const bool from_floats = is_floating(array.dtype());
    Array result(dtype, array.sizes());
    for (int64_t index = 0; index < array.count(); ++index) {
        const double real = from_floats ? array.at(index) : 0;
        if (real != std::trunc(real)) {
            refuse(array, index, real, std::string("is not a whole number, as ") + cw_dtype_name(dtype) + " needs");
        }
        if (std::abs(real) >= 0x1p63) refuse(array, index, real, too_large);
        const int64_t whole = from_floats ? static_cast<int64_t>(real) : array.integer_at(index);
        result.set_integer(index, whole);
        if (result.integer_at(index) != whole || (dtype == CW_BOOL && whole > 1)) refuse(array, index, real, too_large);
    }
    return result;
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

FloatRange range_of(cw_dtype dtype) {
    if (const auto format = narrow_format(dtype)) {
        return {decode(*format, 1), decode(*format, 1U << format->mantissa_bits), decode(*format, format->largest())};
    }
    if (dtype == CW_F32 || dtype == CW_C64) return {FLT_TRUE_MIN, FLT_MIN, FLT_MAX};
    return {DBL_TRUE_MIN, DBL_MIN, DBL_MAX};
}

Array::Array(cw_dtype dtype, Sizes sizes)
    : dtype_(dtype), sizes_(std::move(sizes)), count_(element_count(sizes_)), element_bytes_(cw_dtype_size(dtype)) {}

std::string Array::position(int64_t index) const {
    Sizes position(sizes_.size());
    for (size_t axis = position.size(); axis-- > 0; index /= sizes_[axis]) position[axis] = index % sizes_[axis];
    return to_text(position);
}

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

Array Array::rounded(cw_dtype dtype) const {
    if (dtype == dtype_) return *this;
    Array result(dtype, sizes_);
    for (int64_t index = 0; index < count_; ++index) result.set_complex(index, complex_at(index));
    return result;
}

Array Array::converted(cw_dtype dtype) const {
    if (dtype == dtype_) return *this;
    if ((is_complex(dtype_) && !is_complex(dtype)) || dtype_ == CW_BOOL) {
        throw BadInput(std::string(cw_dtype_name(dtype_)) + " values cannot be read as " + cw_dtype_name(dtype));
    }
    return is_floating(dtype) ? as_floats(*this, dtype) : as_integers(*this, dtype);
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
