// Counting one view up from its first byte and the other down from its last, they meet where a sum of strides, each
// taken a bounded number of times, equals the distance between those two bytes.
#include "dispatch/overlap.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

namespace cw {
namespace {

struct Term {
    int64_t stride; // in bytes
    int64_t most;   // times that it may be taken
};

class StrideSum {
  public:
    StrideSum(const cw_tensor& first, const cw_tensor& second, int64_t unit) {
        std::array<Term, capacity> given{};
        size_t count = 0;
        for (const cw_tensor* view : {&first, &second}) {
            const auto bytes = static_cast<int64_t>(cw_dtype_size(view->dtype));
            given[count++] = {unit, bytes / unit - 1};
            for (int axis = 0; axis < view->rank; ++axis) {
                if (view->sizes[axis] > 1) given[count++] = {view->strides[axis] * bytes, view->sizes[axis] - 1};
            }
        }
        std::ranges::sort(given, {}, &Term::stride);
        for (const Term& term : given) {
            if (term.stride != 0 && term.most != 0) add(term);
        }
    }

    bool reaches(int64_t distance) { return reaches(distance, count_); }

  private:
    static constexpr size_t capacity = size_t{2} * (CW_MAX_RANK + 1);

    // What the terms up to and including one of them can add up to.
    struct Level {
        Term term;
        int64_t reach;
        int64_t divisor;
    };

    void add(const Term& term) {
        const Level below = count_ == 0 ? Level{} : levels_[count_ - 1];
        const int64_t reach = below.reach + term.stride * term.most;
        const int64_t inner = below.term.stride;
        if (inner != 0 && term.stride % inner == 0 && term.stride / inner <= below.term.most + 1) { // it leaves no gap
            levels_[count_ - 1] = {{inner, below.term.most + term.stride / inner * term.most}, reach, below.divisor};
        } else {
            levels_[count_++] = {term, reach, std::gcd(below.divisor, term.stride)};
        }
    }

    // NOLINTNEXTLINE(misc-no-recursion): one level an axis
    bool reaches(int64_t distance, size_t levels) {
        if (levels == 0) return distance == 0;
        const auto& [term, reach, divisor] = levels_[levels - 1];
        if (distance > reach || distance % divisor != 0) return false;
        const int64_t inner_reach = reach - term.stride * term.most;
        for (int64_t times = std::min(term.most, distance / term.stride);
             times >= 0 && distance - times * term.stride <= inner_reach; --times) {
            if (--steps_left_ < 0 || reaches(distance - times * term.stride, levels - 1)) return true;
        }
        return false;
    }

    std::array<Level, capacity> levels_{};
    size_t count_ = 0;
    int64_t steps_left_ = int64_t{1} << 20;
};

// From the start of the first element to the end of the last; 0 for an empty view.
uint64_t extent(const cw_tensor& view) {
    int64_t elements = 1;
    for (int axis = 0; axis < view.rank; ++axis) {
        if (view.sizes[axis] == 0) return 0;
        elements += (view.sizes[axis] - 1) * view.strides[axis];
    }
    return elements * cw_dtype_size(view.dtype);
}

} // namespace

bool overlaps(const cw_tensor& first, const cw_tensor& second) {
    const bool in_order = std::less_equal{}(first.data, second.data);
    const cw_tensor& lower = in_order ? first : second;
    const cw_tensor& upper = in_order ? second : first;
    const uint64_t gap = reinterpret_cast<uintptr_t>(upper.data) - reinterpret_cast<uintptr_t>(lower.data);
    if (gap >= extent(lower) || extent(upper) == 0) return false;

    // Both are aligned to the smaller element, so that is the smallest piece that they can share.
    const auto unit = static_cast<int64_t>(std::min(cw_dtype_size(first.dtype), cw_dtype_size(second.dtype)));
    return StrideSum(lower, upper, unit).reaches(static_cast<int64_t>(gap + extent(upper)) - unit);
}

} // namespace cw
