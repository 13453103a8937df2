// Stored rows and hash tables on the host, written from their definitions and sharing nothing with the library.
#pragma once

#include "crosswave/embedding.h"
#include "problems/options.hpp"
#include "problems/random.hpp"

namespace problems::embedding {

// fp32, fp16, fp8, int8, int4 or int2, separated by commas.
Sizes row_types_from(Options& options, const std::string& fallback);

struct Fp8 {
    int32_t exponent_bits;
    int32_t bias;

    static Fp8 from(Options& options);
    [[nodiscard]] double value(uint8_t code) const;
};

struct RowShape {
    int64_t type;
    int64_t dimension;

    [[nodiscard]] int bits() const; // 0 for an unknown type
    [[nodiscard]] bool is_integer() const { return type >= CW_ROW_INT8 && type <= CW_ROW_INT2; }
    [[nodiscard]] int64_t bytes() const { return (is_integer() ? 4 : 0) + (dimension * bits() + 7) / 8; }
    [[nodiscard]] int64_t stride(int64_t alignment) const { return (bytes() + alignment - 1) / alignment * alignment; }

    // Of about unit size. Padding is left as it is.
    void fill(char* row, Random& random) const;

    struct Element {
        double value;
        double magnitude; // of its terms
    };
    [[nodiscard]] Element element(const char* row, int64_t column, Fp8 fp8) const;
};

double half_at(const char* bytes);

// The row of `key` in slots `begin` to `end` of a table of pairs, or -1.
int64_t find_in_hash_table(const Array& table, int64_t begin, int64_t end, int64_t key, int hash_bits);

} // namespace problems::embedding
