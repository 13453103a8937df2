// What a portable instance chooses, besides tile/chained/products.hpp's shape.
#pragma once

#include "ops/attention/scores.hpp"
#include "tile/chained/products.hpp"

namespace cw::attention {

struct Defaults : BlockDefaults {
    using Hooks = AnyScores;
};

struct Plain : BlockDefaults {
    using Hooks = PlainScores;
    static constexpr bool any_strides = false;
};

} // namespace cw::attention
