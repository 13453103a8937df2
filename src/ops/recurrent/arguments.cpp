#include "ops/recurrent/arguments.hpp"

#include "dispatch/log.hpp"

namespace cw::recurrent {
namespace {

// Tokens, heads and sequences, and sums of two of them, are counted in 32 bits on the device.
constexpr int64_t most_count = int64_t{1} << 29;
// Keeps the blocks of every launch within 32 bits.
constexpr int64_t most_head_intervals = int64_t{1} << 27;

} // namespace

View token_view(const Argument& tensor) {
    return chained_view(tensor, tensor.axes() == 4 ? ViewAxes{-4, -2, -3, -1} : ViewAxes{-3, -1, -2, 0});
}

Matrix head_matrix(const Argument& tensor) {
    return chained_view(tensor, tensor.axes() == 2 ? ViewAxes{0, 0, -2, -1} : ViewAxes{0, 0, -1, 0}).first;
}

void CommonArguments::check_sizes() const {
    if (k.size(2) == 0 ? heads() != 0 : heads() % k.size(2) != 0) {
        fail(CW_INVALID_ARGUMENT, "%s.sizes[2] is %" PRId64 ": it must divide %s's %" PRId64 " heads", k.name(),
             k.size(2), v.name(), heads());
    }
    for (const Argument& signal : {v, k})
        check_limit(formatted("%s.sizes[3]", signal.name()).c_str(), signal.size(3), CW_RECURRENT_MAX_SIZE);
    for (const int axis : {0, 1, 2}) {
        check_limit(formatted("%s.sizes[%d]", v.name(), axis).c_str(), v.size(axis), most_count);
    }
    check_limit("the number of groups", k.size(2), most_count);
    check_limit("the number of tokens", v.size(0) * v.size(1), most_count);
    check_limit("the number of sequences", given.count(), most_count);
    check_limit("(tokens / 32 + sequences) times heads", (v.size(0) * v.size(1) / 32 + given.count()) * heads(),
                most_head_intervals);
}

Argument CommonArguments::states_in(const Argument& states, int64_t count) const {
    const bool is_ssd = rule_ == Rule::ssd;
    return states.types(floating_types).sizes({count, heads(), (is_ssd ? v : k).size(3), (is_ssd ? k : v).size(3)});
}

StateView CommonArguments::state_view(const Argument& states) const {
    const View view = chained_view(states, rule_ == Rule::ssd ? ViewAxes{-4, -3, -2, -1} : ViewAxes{-4, -3, -1, -2});
    const Matrix& first = view.first;
    const int bytes = float_bytes(first.dtype);
    const auto has_quads = [&](int size, int64_t stride, int64_t other_stride) {
        return stride == bytes && size % 4 == 0 && is_aligned(first.data, 4 * bytes) &&
               (other_stride | view.head_bytes | view.batch_bytes) % (int64_t{4} * bytes) == 0;
    };
    if (has_quads(first.columns, first.column_bytes, first.row_bytes)) return {view, Quads::keys};
    return {view, has_quads(first.rows, first.row_bytes, first.column_bytes) ? Quads::values : Quads::none};
}

Recurrence CommonArguments::recurrence(const cw_tensor& last_state) const {
    const Argument last("last_state", last_state);
    Indices ids = indices_of(documents);
    ids.batch_stride = documents.stride(0);
    const auto size = [](const Argument& tensor, int axis) { return static_cast<int>(tensor.size(axis)); };
    return {.rule = rule_,
            .batch = size(v, 0),
            .heads = size(v, 2),
            .groups = size(k, 2),
            .group_heads = size(v, 2) / std::max(size(k, 2), 1),
            .key_size = size(k, 3),
            .value_size = size(v, 3),
            .q = token_view(q),
            .k = token_view(k),
            .v = token_view(v),
            .scale = 1,
            .sequences = given.describe(v.size(1), last.present() ? last : initial_state, padding_, last.present()),
            .documents = ids};
}

std::string Recurrence::summary() const {
    return formatted("%s%s sequences=%" PRId64 " length=%d heads=%d groups=%d keys=%d values=%d",
                     cw_dtype_name(dtype()), rule == Rule::channel_delta ? " kda" : "", sequences.count(), length(),
                     heads, groups, key_size, value_size);
}

} // namespace cw::recurrent
