#include "hardening/spoils.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace hardening {
namespace {

class Lister {
  public:
    explicit Lister(problems::Problem& problem) : problem_(problem), call_(problem) {}

    std::vector<Spoil> list() && {
        add_call_spoils();
        for (const Field& field : call_.fields()) {
            field_ = &field;
            switch (field.kind) {
            case Field::tensor: add_tensor_spoils(call_.get<cw_tensor>(field.offset)); break;
            case Field::enumeration: add_enumeration_spoils(); break;
            case Field::int32: add_integer_spoils<int32_t>(); break;
            case Field::int64: add_integer_spoils<int64_t>(); break;
            case Field::float32: add_float_spoils<float>(); break;
            case Field::float64: add_float_spoils<double>(); break;
            }
        }
        return std::move(spoils_);
    }

  private:
    RawCall& add(std::string label, const std::string& words, Spoil::Outcome outcome = Spoil::refused) {
        return spoils_.emplace_back(std::move(label), outcome, words, call_).call;
    }

    // A message may leave out an index, and may speak of a struct as a whole.
    [[nodiscard]] std::string name() const {
        const std::string path = field_->path;
        return path.substr(0, path.find_first_of(field_->kind == Field::tensor ? "[" : ".["));
    }

    template <class T>
    void add_value(const std::string& what, const T& value, Spoil::Outcome outcome = Spoil::refused) {
        add(field_->path + what, outcome == Spoil::harmless ? "" : name(), outcome).set(field_->offset, value);
    }

    void add_call_spoils() {
        add("handle=null", "handle").handle = nullptr;
        add("args=null", "args").passes_null_args = true;
        add("instance=unknown", "instance").force("no_such_instance");
        add("instance=empty", "instance").force("");
        for (const size_t bytes : {size_t{0}, sizeof(size_t), 2 * sizeof(size_t), size_t{1} << 32, SIZE_MAX}) {
            add("struct_size=" + std::to_string(bytes), "struct_size").set_struct_size(bytes);
        }
        RawCall& newer = add("struct_size=newer", "struct_size");
        newer.set(call_.struct_size() + RawCall::spare_bytes - 1, char{1});
        newer.set_struct_size(call_.struct_size() + RawCall::spare_bytes);
    }

    void add_enumeration_spoils() {
        for (const int32_t value : {-1, 99, INT32_MIN, INT32_MAX}) add_value("=" + std::to_string(value), value);
        for (int32_t value = 0; value <= CW_F8_E5M2_FNUZ + 1; ++value) {
            add_value("=" + std::to_string(value), value, Spoil::harmless);
        }
    }

    template <class T>
    void add_integer_spoils() {
        add_value("=least", std::numeric_limits<T>::min());
        add(field_->path + std::string("=most"), "").set(field_->offset, std::numeric_limits<T>::max());
        const T old = call_.get<T>(field_->offset);
        const auto far = static_cast<T>(T{1} << (sizeof(T) == 8 ? 32 : 30));
        const auto plus = [](T value, T step) { return static_cast<T>(static_cast<uint64_t>(value) + step); };
        for (const T value : std::set<T>{-2, -1, 0, 1, 2, plus(old, -1), plus(old, 1), plus(old, far), INT32_MAX}) {
            if (value != old) add_value("=" + std::to_string(value), value, Spoil::harmless);
        }
    }

    template <class T>
    void add_float_spoils() {
        for (const T value : {T{NAN}, T{INFINITY}, T{-1}, T{0}, std::numeric_limits<T>::max()}) {
            add_value("=" + std::to_string(value).substr(0, 5), value, Spoil::harmless);
        }
    }

    void add_tensor_spoils(const cw_tensor& view) {
        if (view.dtype == CW_NONE) return add_value(".dtype=unknown", cw_tensor{.dtype = 99});
        const auto with = [&](auto cw_tensor::* member, auto value) {
            cw_tensor changed = view;
            changed.*member = value;
            return changed;
        };
        add_value("=absent", cw_tensor{}, Spoil::harmless);
        add_value(".data=null", with(&cw_tensor::data, nullptr), Spoil::refused_by_run);
        if (cw_dtype_size(view.dtype) > 1) {
            add_value(".data=misaligned", with(&cw_tensor::data, static_cast<char*>(view.data) + 1));
        }
        add_value(".dtype=negative", with(&cw_tensor::dtype, -1));
        add_value(".dtype=unknown", with(&cw_tensor::dtype, 99));
        const bool is_flag = view.dtype == CW_BOOL || view.dtype == CW_U8 || view.dtype == CW_I32;
        add_value(".dtype=wrong", with(&cw_tensor::dtype, is_flag ? CW_C128 : CW_BOOL));
        for (cw_dtype dtype = CW_F16; cw_dtype_name(dtype) != nullptr; ++dtype) { // no wider, so the memory is there
            if (dtype == view.dtype || cw_dtype_size(dtype) > cw_dtype_size(view.dtype)) continue;
            add_value(".dtype=" + std::string(cw_dtype_name(dtype)), with(&cw_tensor::dtype, dtype), Spoil::harmless);
        }

        add_value(".rank=negative", with(&cw_tensor::rank, -1));
        add_value(".rank=9", with(&cw_tensor::rank, CW_MAX_RANK + 1));
        for (int32_t rank = 0; rank < view.rank; ++rank) {
            add_value(".rank=" + std::to_string(rank), with(&cw_tensor::rank, rank), Spoil::harmless);
        }
        cw_tensor deep = with(&cw_tensor::rank, CW_MAX_RANK);
        std::fill(deep.sizes + view.rank, deep.sizes + CW_MAX_RANK, 1);
        const bool single = problems::element_count(sizes_of(view)) == 1; // a counter may have any rank
        add(field_->path + std::string(".rank=8"), "", single ? Spoil::harmless : Spoil::refused)
            .set(field_->offset, deep);

        const problems::Operand* operand = operand_of(problem_, view);
        const bool is_output = operand != nullptr && operand->role() != problems::Role::input;
        for (int axis = 0; axis < view.rank; ++axis) add_axis_spoils(view, axis, is_output);
        if (is_output) add_clashes(view);
    }

    void add_axis_spoils(const cw_tensor& view, int axis, bool is_output) {
        const std::string size = ".size" + std::to_string(axis);
        const std::string stride = ".stride" + std::to_string(axis);
        const auto with = [&](int64_t new_size, int64_t new_stride) {
            cw_tensor changed = view;
            changed.sizes[axis] = new_size;
            changed.strides[axis] = new_stride;
            return changed;
        };
        const int64_t old_size = view.sizes[axis];
        const int64_t old_stride = view.strides[axis];
        add_value(size + "=negative", with(-1, old_stride));
        add_value(size + "=overflows", with(INT64_MAX, old_stride));
        add_value(size + "=0", with(0, old_stride), Spoil::harmless);
        add_value(stride + "=negative", with(old_size, -1));
        if (old_size == 1) return add_value(stride + "=unused", with(1, INT64_MAX), Spoil::harmless);
        add_value(size + "=1", with(1, old_stride), Spoil::harmless);
        add_value(stride + "=overflows", with(old_size, INT64_MAX / 2 + 1));
        if (old_size > 2) { // the message may blame another tensor
            add(field_->path + size + "=less", "").set(field_->offset, with(old_size - 1, old_stride));
        }
        if (!is_output) return;
        add_value(stride + "=overlaps", with(old_size, 0));
        if (old_stride > 1) add_value(stride + "=overlaps", with(old_size, old_stride - 1));
    }

    // An output that starts where another tensor does, and is not the very same view.
    void add_clashes(const cw_tensor& output) {
        for (const Field& other : call_.fields()) {
            if (other.kind != Field::tensor) continue;
            auto view = call_.get<cw_tensor>(other.offset);
            if (view.dtype == CW_NONE || view.data == output.data) continue;
            if (view.dtype == output.dtype && sizes_of(view) == sizes_of(output)) continue;
            cw_tensor moved = output;
            moved.data = view.data;
            add_value(".data=" + std::string(other.path), moved);
        }
    }

    problems::Problem& problem_;
    RawCall call_;
    const Field* field_ = nullptr;
    std::vector<Spoil> spoils_;
};

} // namespace

std::vector<Spoil> spoils_of(problems::Problem& problem) { return Lister(problem).list(); }

RawCall resized(const RawCall& call, const std::map<int64_t, int64_t>& replacements) {
    const auto replaced = [&](int64_t size) {
        if (replacements.contains(size)) return replacements.at(size);
        return replacements.contains(size - 1) ? replacements.at(size - 1) + 1 : size; // a list of offsets
    };
    RawCall result = call;
    for (const Field& field : call.fields()) {
        if (field.kind == Field::int64 && call.get<int64_t>(field.offset) > 0) {
            result.set(field.offset, replaced(call.get<int64_t>(field.offset)));
        }
        if (field.kind != Field::tensor) continue;
        const auto view = call.get<cw_tensor>(field.offset);
        problems::Sizes sizes = sizes_of(view);
        std::ranges::transform(sizes, sizes.begin(), replaced);
        cw_tensor large = crosswave::tensor(nullptr, view.dtype, sizes);
        std::vector<int> axes(view.rank);
        std::iota(axes.begin(), axes.end(), 0);
        std::ranges::sort(axes, {}, [&](int axis) { return std::pair(view.strides[axis], view.sizes[axis]); });
        uint64_t stride = 1; // if it wraps, the sizes are refused
        for (const int axis : axes) {
            large.strides[axis] = static_cast<int64_t>(stride);
            stride *= sizes[axis];
        }
        result.set(field.offset, large);
    }
    return result;
}

} // namespace hardening
