// Where an operand's elements lie in its allocation. Any operand NAME of any problem takes these keys:
//   NAME.order=1,0    its axes from the slowest to the fastest
//   NAME.step=2       the stride of the fastest axis
//   NAME.pad=3        elements to skip after each run along the fastest axis
//   NAME.strides=0,1  every stride, instead of the three above
//   NAME.offset=1     elements between an aligned address and the first one
#pragma once

#include "problems/options.hpp"

namespace problems {

struct Layout {
    Sizes strides;
    int64_t offset = 0;

    // `order` is the default for NAME.order; empty means row-major.
    static Layout from(Options& options, const std::string& name, const Sizes& sizes, Sizes order = {});

    // Elements from the aligned address to the end of the last one.
    [[nodiscard]] int64_t span(const Sizes& sizes) const;
    [[nodiscard]] bool is_packed(const Sizes& sizes) const;
};

} // namespace problems
