#include "problems/layout.hpp"

#include <algorithm>
#include <numeric>

namespace problems {
namespace {

constexpr int64_t farthest = int64_t{1} << 42;

int64_t bounded(const std::string& name, __int128_t distance) {
    if (distance < 0 || distance > farthest) throw BadInput("the strides and offset of " + name + " must be 0 to 2^42");
    return static_cast<int64_t>(distance);
}

} // namespace

Layout Layout::from(Options& options, const std::string& name, const Sizes& sizes, Sizes order) {
    Sizes axes(sizes.size());
    std::iota(axes.begin(), axes.end(), 0);
    order = options.integers(name + ".order", order.empty() ? axes : order);
    if (!std::ranges::is_permutation(order, axes)) throw BadInput(name + ".order must permute " + to_text(axes));

    Layout layout{Sizes(sizes.size()), bounded(name, options.integer(name + ".offset", 0))};
    int64_t stride = bounded(name, options.integer(name + ".step", 1));
    int64_t pad = bounded(name, options.integer(name + ".pad", 0));
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis, pad = 0) {
        layout.strides[*axis] = stride;
        stride = bounded(name, __int128_t{stride} * std::max<int64_t>(sizes[*axis], 1) + pad);
    }

    layout.strides = options.integers(name + ".strides", layout.strides);
    if (layout.strides.size() != sizes.size()) throw BadInput(name + ".strides must match " + to_text(sizes));
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
        bounded(name, __int128_t{layout.strides[axis]} * std::max<int64_t>(sizes[axis], 1));
    }
    return layout;
}

int64_t Layout::span(const Sizes& sizes) const {
    if (element_count(sizes) == 0) return 0;
    int64_t last = offset;
    for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
    return last + 1;
}

bool Layout::is_packed(const Sizes& sizes) const {
    int64_t packed = 1;
    for (size_t axis = sizes.size(); axis-- > 0; packed *= sizes[axis]) {
        if (sizes[axis] != 1 && strides[axis] != packed) return false;
    }
    return true;
}

} // namespace problems
