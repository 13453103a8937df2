// Values at the ends of a type's range. Any floating-point input NAME of any problem takes these keys:
//   NAME.exponent=100   multiplies it by 2^100; what would overflow becomes the type's largest value
//   NAME.fill=constant  gives about half its rows, the first among them, one value each: the row's first one; or with
//                       `zero`, `lowest` or `masked`, 0, the type's lowest value or -inf
// Rows run along the last axis. Zeros, infinities and NaN stay as they are, since they mark padding and sparsity.
#pragma once

#include "problems/options.hpp"

namespace problems {

struct Extremes {
    enum class Fill : uint8_t { none, constant, zero, lowest, masked };
    int exponent;
    Fill fill;
    uint64_t seed;

    static Extremes from(Options& options, const std::string& name);
    void apply(Array& array) const;
};

} // namespace problems
