#include "dispatch/arguments.hpp"

#include <algorithm>
#include <string>

#include "dispatch/footprint.hpp"

namespace cw {
namespace {

std::string text(std::span<const int64_t> values) {
    std::string joined = "[";
    for (const int64_t value : values) joined += (joined.size() > 1 ? ", " : "") + std::to_string(value);
    return joined + "]";
}

std::string sizes_text(const cw_tensor& view) { return text({view.sizes, static_cast<size_t>(view.rank)}); }
std::string strides_text(const cw_tensor& view) { return text({view.strides, static_cast<size_t>(view.rank)}); }

void check_extent(const char* name, const cw_tensor& view) {
    const int64_t most_elements = most_tensor_bytes / static_cast<int64_t>(cw_dtype_size(view.dtype));
    int64_t elements = 1;
    int64_t span = 1;
    for (int axis = 0; axis < view.rank; ++axis) {
        const int64_t size = view.sizes[axis];
        const int64_t stride = view.strides[axis];
        if (size < 0) {
            fail(CW_INVALID_ARGUMENT, "%s.sizes[%d] is %" PRId64 ": it must not be negative", name, axis, size);
        }
        if (stride < 0) {
            fail(CW_INVALID_ARGUMENT, "%s.strides[%d] is %" PRId64 ": it must not be negative", name, axis, stride);
        }
        if (size == 0) continue;
        int64_t reach = 0;
        if (__builtin_mul_overflow(elements, size, &elements) || __builtin_mul_overflow(size - 1, stride, &reach) ||
            __builtin_add_overflow(span, reach, &span) || std::max(elements, span) > most_elements) {
            fail(CW_INVALID_ARGUMENT, "%s has sizes %s and strides %s: it overflows the limit of 2^56 bytes", name,
                 sizes_text(view).c_str(), strides_text(view).c_str());
        }
    }
}

// Each axis must step over all the axes of smaller stride. That holds for every slice or permutation of an array.
void check_no_self_overlap(const char* name, const cw_tensor& view) {
    for (int axis = 0; axis < view.rank; ++axis) {
        if (view.sizes[axis] == 1) continue;
        int64_t inner_span = 1;
        for (int other = 0; other < view.rank; ++other) {
            if (other == axis || view.strides[other] > view.strides[axis]) continue;
            inner_span += (view.sizes[other] - 1) * view.strides[other];
        }
        if (view.strides[axis] < inner_span) {
            fail(CW_INVALID_ARGUMENT, "%s has sizes %s and strides %s: an output's elements must not overlap", name,
                 sizes_text(view).c_str(), strides_text(view).c_str());
        }
    }
}

void check_view(const char* name, const cw_tensor& view, Checks::Purpose purpose) {
    if (view.dtype == CW_NONE) fail(CW_INVALID_ARGUMENT, "%s is absent (its dtype is CW_NONE): it is required", name);
    const size_t element_bytes = cw_dtype_size(view.dtype);
    if (element_bytes == 0) fail(CW_INVALID_ARGUMENT, "%s.dtype is %d: it is not a cw_dtype", name, view.dtype);
    if (view.rank < 0 || view.rank > CW_MAX_RANK) {
        fail(CW_INVALID_ARGUMENT, "%s.rank is %d: it must be 0 to %d", name, view.rank, CW_MAX_RANK);
    }
    check_extent(name, view);

    if (view.data == nullptr && purpose == Checks::Purpose::run && Argument(name, view).elements() != 0) {
        fail(CW_INVALID_ARGUMENT, "%s.data is null but its sizes are %s", name, sizes_text(view).c_str());
    }
    if (reinterpret_cast<uintptr_t>(view.data) % element_bytes != 0) {
        fail(CW_INVALID_ARGUMENT, "%s.data is %p: it must be aligned to its element, %zu bytes", name, view.data,
             element_bytes);
    }
}

// Counted from the end, so that a leading batch axis of 1 changes nothing.
Argument with_layout_noted(const Argument& argument, std::string* layouts) {
    if (layouts == nullptr || argument.axes() < 2) return argument;
    int fastest = -1;
    for (int axis = -2; axis >= -argument.axes(); --axis) {
        const int64_t stride = argument.stride(axis);
        if (stride != 0 && (argument.stride(fastest) == 0 || stride < argument.stride(fastest))) fastest = axis;
    }
    if (fastest != -1) layouts->append(" ").append(argument.name()).append(".fastest=" + std::to_string(fastest));
    return argument;
}

} // namespace

Argument Checks::checked(const char* name, const cw_tensor& view, bool written) const {
    check_view(name, view, purpose_);
    const Argument argument(name, view, footprint_);
    if (written && argument.elements() != 0) check_no_self_overlap(name, view);
    if (footprint_ != nullptr) footprint_->add(name, view, written);
    return argument;
}

Argument Checks::input(const char* name, const cw_tensor& view) const {
    return with_layout_noted(checked(name, view, false), layouts_);
}

Argument Checks::output(const char* name, const cw_tensor& view) const {
    return with_layout_noted(checked(name, view, true), layouts_);
}

Argument Checks::optional_input(const char* name, const cw_tensor& view) const {
    return view.dtype == CW_NONE ? Argument(name, view) : checked(name, view, false);
}

Argument Checks::optional_output(const char* name, const cw_tensor& view) const {
    return view.dtype == CW_NONE ? Argument(name, view) : checked(name, view, true);
}

Argument Checks::counter(const cw_tensor& view) const {
    return optional_output("bad_count", view).type(CW_I64).rank(0, 1).axis_size(-1, 1, "as it is one counter");
}

int64_t Argument::elements() const {
    int64_t count = present() ? 1 : 0;
    for (const int64_t size : shape()) count *= size;
    return count;
}

Argument Argument::types(std::span<const cw_dtype> allowed) const {
    if (!present() || std::ranges::find(allowed, dtype()) != allowed.end()) return *this;
    std::string names;
    for (const cw_dtype candidate : allowed) {
        if (!names.empty()) names += candidate == allowed.back() ? " or " : ", ";
        names += cw_dtype_name(candidate);
    }
    fail(CW_INVALID_ARGUMENT, "%s.dtype is %s: it must be %s", name_, cw_dtype_name(dtype()), names.c_str());
}

Argument Argument::type_of(const Argument& other) const {
    if (!present() || dtype() == other.dtype()) return *this;
    fail(CW_INVALID_ARGUMENT, "%s.dtype is %s: it must be %s, as %s's is", name_, cw_dtype_name(dtype()),
         cw_dtype_name(other.dtype()), other.name_);
}

Argument Argument::rank(int least, int most) const {
    if (!present() || (axes() >= least && axes() <= most)) return *this;
    if (least == most) fail(CW_INVALID_ARGUMENT, "%s.rank is %d: it must be %d", name_, axes(), least);
    fail(CW_INVALID_ARGUMENT, "%s.rank is %d: it must be %d to %d", name_, axes(), least, most);
}

Argument Argument::sizes(std::span<const int64_t> required) const {
    if (!present() || std::ranges::equal(shape(), required)) return *this;
    fail(CW_INVALID_ARGUMENT, "%s has sizes %s: they must be %s", name_, text(shape()).c_str(), text(required).c_str());
}

Argument Argument::axis_size(int axis, int64_t required, const char* rule) const {
    if (!present() || size(axis) == required) return *this;
    fail(CW_INVALID_ARGUMENT, "%s.sizes[%d] is %" PRId64 ": it must be %" PRId64 ", %s", name_, position(axis),
         size(axis), required, rule);
}

Argument Argument::broadcasts_to(const Argument& other) const {
    for (int axis = -axes(); axis < 0; ++axis) {
        if (size(axis) == 1 || size(axis) == other.size(axis)) continue;
        fail(CW_INVALID_ARGUMENT, "%s has sizes %s: they must broadcast to %s's, %s", name_, text(shape()).c_str(),
             other.name_, text(other.shape()).c_str());
    }
    return *this;
}

Argument Argument::contiguous() const {
    int64_t packed = 1;
    for (int axis = axes() - 1; axis >= 0 && elements() != 0; --axis) {
        if (size(axis) != 1 && stride(axis) != packed) {
            fail(CW_INVALID_ARGUMENT, "%s has sizes %s and strides %s: it must be contiguous", name_,
                 sizes_text(*view_).c_str(), strides_text(*view_).c_str());
        }
        packed *= size(axis);
    }
    return *this;
}

bool Argument::starts_at(const Argument& other) const {
    return data() != nullptr && data() == other.data() && elements() != 0 && other.elements() != 0;
}

Argument Argument::apart_from_or_exactly(const Argument& other) const {
    if (!starts_at(other)) return *this;
    bool same = dtype() == other.dtype();
    for (int axis = -CW_MAX_RANK; axis < 0; ++axis) {
        same = same && size(axis) == other.size(axis) && stride(axis) == other.stride(axis);
    }
    if (!same) {
        fail(CW_INVALID_ARGUMENT, "%s.data is %p, as %s's is: their types, sizes and strides must then be the same",
             name_, data(), other.name_);
    }
    if (footprint_ != nullptr) footprint_->allow_same_view(name_, other.name_);
    return *this;
}

void check_range(const char* name, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most) return;
    fail(CW_INVALID_ARGUMENT, "%s is %" PRId64 ": it must be %" PRId64 " to %" PRId64, name, value, least, most);
}

Indices indices_of(const Argument& argument, int axis) {
    return {argument.data(), argument.dtype(), argument.stride(axis), argument.stride(axis - 1)};
}

void check_activation(cw_activation activation) {
    check_range("activation", activation, CW_ACTIVATION_NONE, CW_ACTIVATION_SQUARED_RELU);
}

void check_not_both(const Argument& first, std::initializer_list<Argument> others, const char* rule) {
    for (const Argument& other : others) {
        if (!first.present() || !other.present()) continue;
        fail(CW_INVALID_ARGUMENT, "%s and %s are both given: %s", first.name(), other.name(), rule);
    }
}

void check_needs(const Argument& dependent, const Argument& needed) {
    if (!dependent.present() || needed.present()) return;
    fail(CW_INVALID_ARGUMENT, "%s is given but %s is absent: it needs one", dependent.name(), needed.name());
}

void check_limit(const char* name, int64_t value, int64_t most) {
    if (value > most) fail(CW_UNSUPPORTED, "%s is %" PRId64 ": the limit is %" PRId64, name, value, most);
}

} // namespace cw
