#pragma once

#include <type_traits>

#include "platform/device/compiler.hpp"

namespace cw {

// Calls `visit` with `index`, which is below `Count`, as a constant. Registers cannot be indexed at run time; this is
// how a rolled loop picks among them.
template <int Count, class Visit>
CW_DEVICE void with_constant(int index, const Visit& visit) {
    if constexpr (Count > 1) {
        if (index < Count - 1) return with_constant<Count - 1>(index, visit);
    }
    visit(std::integral_constant<int, Count - 1>{});
    keep_apart<Count>();
}

} // namespace cw
