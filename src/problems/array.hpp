// A packed row-major array on the host, of any of the library's types.
#pragma once

#include <complex>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "crosswave/core.h"

namespace problems {

// What the user asked for makes no sense. The bench tool exits with status 2.
struct BadInput : std::runtime_error {
    using std::runtime_error::runtime_error;
};

using Sizes = std::vector<int64_t>;

std::string to_text(const Sizes& sizes);
// Throws BadInput for a negative size, or an array too large to be real.
int64_t element_count(const Sizes& sizes);

bool is_floating(cw_dtype dtype); // complex included
bool is_complex(cw_dtype dtype);

// To nearest even, and to infinity past the largest value; types with no infinity saturate. For a complex type, one
// component. These conversions are written from the formats' definitions and share nothing with the library's.
double round_to(cw_dtype dtype, double value);

// The positive finite values of a floating-point type.
struct FloatRange {
    double least;
    double least_normal;
    double largest;
};
FloatRange range_of(cw_dtype dtype);

class Array {
  public:
    Array() = default;
    // Of zeros, which take no memory until an element is read or written.
    Array(cw_dtype dtype, Sizes sizes);

    [[nodiscard]] cw_dtype dtype() const { return dtype_; }
    [[nodiscard]] const Sizes& sizes() const { return sizes_; }
    [[nodiscard]] int64_t count() const { return count_; }
    [[nodiscard]] size_t element_bytes() const { return element_bytes_; }
    [[nodiscard]] size_t byte_count() const { return count_ * element_bytes_; }
    [[nodiscard]] char* bytes() { return storage(); }
    [[nodiscard]] const char* bytes() const { return storage(); }
    // Of an element, as "[2, 0]".
    [[nodiscard]] std::string position(int64_t index) const;

    // The real part, for a complex type.
    [[nodiscard]] double at(int64_t index) const;
    [[nodiscard]] std::complex<double> complex_at(int64_t index) const;
    [[nodiscard]] int64_t integer_at(int64_t index) const;
    void set(int64_t index, double value);
    void set_complex(int64_t index, std::complex<double> value);
    void set_integer(int64_t index, int64_t value);

    [[nodiscard]] std::vector<float> floats() const;
    // In a floating-point type, as round_to has it.
    [[nodiscard]] Array rounded(cw_dtype dtype) const;
    // For a user's values. Throws BadInput, with the value, if one would change by more than a rounding; and for bools,
    // which are not numbers.
    [[nodiscard]] Array converted(cw_dtype dtype) const;
    void reshape(Sizes sizes);

  private:
    [[nodiscard]] char* storage() const {
        if (bytes_.empty()) bytes_.resize(byte_count());
        return bytes_.data();
    }

    cw_dtype dtype_ = CW_NONE;
    Sizes sizes_;
    int64_t count_ = 0;
    size_t element_bytes_ = 0;
    mutable std::vector<char> bytes_;
};

using Files = std::map<std::string, Array>; // by operand

// With no sizes, a vector of all the values.
Array reals(cw_dtype dtype, const std::vector<double>& values, const Sizes& sizes = {});
Array integers(cw_dtype dtype, const Sizes& values, const Sizes& sizes = {});

// Calls `visit(index, offset)` for each element in row-major order, with its offset under `strides`.
template <class Visit>
void for_each_element(const Sizes& sizes, const Sizes& strides, const Visit& visit) {
    const int64_t count = element_count(sizes);
    Sizes position(sizes.size());
    for (int64_t index = 0, offset = 0; index < count; ++index) {
        visit(index, offset);
        for (size_t axis = sizes.size(); axis-- > 0;) {
            offset += strides[axis];
            if (++position[axis] < sizes[axis]) break;
            offset -= position[axis] * strides[axis];
            position[axis] = 0;
        }
    }
}

} // namespace problems
