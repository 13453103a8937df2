// Argument checks. Each fails with a message that names the argument, its value and the rule.
//
//   const Argument x = checks.input("x", args.x).types(floating_types).rank(2);
//   const Argument y = checks.output("y", args.y).type_of(x).sizes({x.size(0), x.size(1)});
//
// The checks of an absent optional argument all pass.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <span>
#include <string>

#include "dispatch/boundary.hpp"
#include "tile/sequences/indices.hpp"

namespace cw {

// No tensor may hold, or span, more bytes. It leaves room to round and add sizes without overflow.
constexpr int64_t most_tensor_bytes = int64_t{1} << 56;

constexpr std::array<cw_dtype, 3> floating_types = {CW_F16, CW_BF16, CW_F32};
constexpr std::array<cw_dtype, 2> index_types = {CW_I32, CW_I64};
constexpr std::array<cw_dtype, 2> flag_types = {CW_BOOL, CW_U8};

class Footprint;

class Argument {
  public:
    Argument(const char* name, const cw_tensor& view, Footprint* footprint = nullptr)
        : name_(name), view_(&view), footprint_(footprint) {}

    Argument types(std::span<const cw_dtype> allowed) const;
    Argument type(cw_dtype required) const { return types({&required, 1}); }
    Argument type_of(const Argument& other) const;
    Argument rank(int least, int most) const;
    Argument rank(int required) const { return rank(required, required); }
    Argument sizes(std::span<const int64_t> required) const;
    Argument sizes(std::initializer_list<int64_t> required) const { return sizes({required.begin(), required.size()}); }
    Argument sizes_of(const Argument& other) const { return sizes(other.shape()); }
    // `rule` says where the size comes from, as in "a's columns".
    Argument axis_size(int axis, int64_t required, const char* rule) const;
    Argument broadcasts_to(const Argument& other) const;
    Argument contiguous() const;

    // An output is held apart from every other tensor of its call, except that it may be the very same view as these.
    Argument apart_from_or_exactly(const Argument& other) const;

    [[nodiscard]] bool present() const { return view_->dtype != CW_NONE; }
    [[nodiscard]] const char* name() const { return name_; }
    [[nodiscard]] cw_dtype dtype() const { return view_->dtype; }
    [[nodiscard]] void* data() const { return present() ? view_->data : nullptr; }
    [[nodiscard]] std::span<const int64_t> shape() const {
        return {view_->sizes, present() ? static_cast<size_t>(view_->rank) : 0};
    }
    [[nodiscard]] int axes() const { return static_cast<int>(shape().size()); }
    [[nodiscard]] int64_t elements() const;

    // Negative axes count from the end. As in broadcasting, an axis before the first has size 1, and an axis of size 1
    // has stride 0.
    [[nodiscard]] int64_t size(int axis) const { return has(axis) ? view_->sizes[position(axis)] : 1; }
    [[nodiscard]] int64_t stride(int axis) const {
        return has(axis) && size(axis) != 1 ? view_->strides[position(axis)] : 0;
    }

  private:
    [[nodiscard]] int position(int axis) const { return axis < 0 ? axis + axes() : axis; }
    [[nodiscard]] bool has(int axis) const {
        return static_cast<unsigned>(position(axis)) < std::min<unsigned>(axes(), CW_MAX_RANK);
    }
    [[nodiscard]] bool starts_at(const Argument& other) const;

    const char* name_;
    const cw_tensor* view_;
    Footprint* footprint_;
};

// Checks what holds for every tensor: known type, rank, signs, overflow, pointer, and for outputs no self-overlap.
class Checks {
  public:
    // Queries accept null data pointers, and take them to be well aligned.
    enum class Purpose : uint8_t { query, run };
    // `layouts`, if given, gains the name and the fastest axis of each required tensor whose last axis is not that.
    explicit Checks(Purpose purpose, Footprint* footprint = nullptr, std::string* layouts = nullptr)
        : purpose_(purpose), footprint_(footprint), layouts_(layouts) {}

    Argument input(const char* name, const cw_tensor& view) const;
    Argument output(const char* name, const cw_tensor& view) const;
    Argument optional_input(const char* name, const cw_tensor& view) const;
    Argument optional_output(const char* name, const cw_tensor& view) const;
    // `bad_count`: the optional i64 to which an operation adds the bad indices that it meets.
    Argument counter(const cw_tensor& view) const;

  private:
    Argument checked(const char* name, const cw_tensor& view, bool written) const;

    Purpose purpose_;
    Footprint* footprint_;
    std::string* layouts_;
};

// Along one axis of an argument, or of one that is absent.
Indices indices_of(const Argument& argument, int axis = -1);
// What Checks::counter has checked, or null.
inline int64_t* counter_in(const Argument& counter) { return static_cast<int64_t*>(counter.data()); }

// `rule` says why they exclude each other.
void check_not_both(const Argument& first, std::initializer_list<Argument> others, const char* rule);
void check_needs(const Argument& dependent, const Argument& needed);
// For enumerations and counts.
void check_range(const char* name, int64_t value, int64_t least, int64_t most);
void check_activation(cw_activation activation);
// For a valid value that is more than the library can take: CW_UNSUPPORTED.
void check_limit(const char* name, int64_t value, int64_t most);

} // namespace cw
