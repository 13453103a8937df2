#include "ops/block_sparse/views.hpp"

#include <algorithm>
#include <array>
#include <span>

namespace cw::block_sparse {

void Batches::append(const Axis& axis) {
    constexpr std::array arrays = {&Shifts::a, &Shifts::b, &Shifts::c, &Shifts::d, &Shifts::offsets, &Shifts::indices};
    count *= axis.size;
    if (axis.size <= 1) return;
    Axis& last = axes[rank - 1];
    if (last.size == 1) {
        last = axis;
    } else if (std::ranges::all_of(
                   arrays, [&](auto array) { return axis.strides.*array == last.size * last.strides.*array; })) {
        last.size *= axis.size;
    } else {
        axes[rank++] = axis;
    }
}

Batches Batches::of_patterns() const {
    Batches patterns;
    for (const Axis& axis : std::span(axes, rank)) {
        if (axis.changes_pattern()) patterns.append(axis);
    }
    return patterns;
}

bool Batches::keep_aligned(int64_t Shifts::* array, int elements) const {
    return std::ranges::all_of(std::span(axes, rank),
                               [&](const Axis& axis) { return axis.strides.*array % elements == 0; });
}

} // namespace cw::block_sparse
