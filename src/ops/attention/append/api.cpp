// cw_cache_append: checks the arguments.
#include "crosswave/attention.h"
#include "dispatch/operation.hpp"
#include "ops/attention/append/problem.hpp"
#include "ops/attention/arguments.hpp"

namespace cw::attention {
namespace {

void check_together(const Argument& first, const Argument& second) {
    check_needs(first, second);
    check_needs(second, first);
}

void read_rotation(const cw_cache_append_args& args, const Checks& checks, int64_t size, Append& problem) {
    const Argument cos = checks.optional_input("cos", args.cos).types(floating_types).rank(2);
    const Argument sin = checks.optional_input("sin", args.sin);
    check_together(cos, sin);
    sin.type_of(cos).sizes_of(cos);
    if (cos.present()) check_range("cos.sizes[1] (pairs)", cos.size(1), 0, size / 2);
    check_limit("cos.sizes[0]", cos.size(0), INT32_MAX);
    check_range("interleaved", args.interleaved, 0, 1);
    check_range("queries_together", args.queries_together, 0, 1);
    if (cos.present() && !problem.lengths.present() && !problem.positions.present())
        fail(CW_INVALID_ARGUMENT, "lengths and positions are both absent: cos requires one");
    problem.cos = view_of(cos).first;
    problem.sin = view_of(sin).first;
    problem.interleaved = args.interleaved != 0;
    problem.queries_together = args.queries_together != 0;
}

Append describe_append(const cw_cache_append_args& args, const Checks& checks) {
    const Argument k = checks.input("k", args.k).types(floating_types).rank(4);
    const Argument v = checks.optional_input("v", args.v).type_of(k).rank(4);
    v.sizes({k.size(0), k.size(1), k.size(2), v.size(3)});
    const Argument q = checks.optional_input("q", args.q).type_of(k).rank(4);
    q.sizes({k.size(0), q.size(1), k.size(2), k.size(3)});
    const Argument starts = integers(checks, "starts", args.starts);
    if (starts.present()) {
        check_range("starts.sizes[0]", starts.size(0), 1, INT32_MAX);
        k.axis_size(0, 1, "as its sequences are packed");
    }
    const int64_t batches = starts.present() ? starts.size(0) - 1 : k.size(0);
    check_limit("batch", batches, INT32_MAX - 1);
    check_limit("the number of tokens", k.size(2), most_rows);
    check_limit("heads", std::max(q.size(1), k.size(1)), 1 << 16);
    check_limit("the head size", std::max(k.size(3), v.size(3)), 1 << 12);

    const Argument k_cache = checks.output("k_cache", args.k_cache).types(cache_types).rank(4);
    k_cache.axis_size(1, k.size(1), "k's heads").axis_size(3, k.size(3), "k's head size");
    const Argument v_cache = checks.optional_output("v_cache", args.v_cache).type_of(k_cache);
    check_together(v, v_cache);
    v_cache.sizes({k_cache.size(0), k.size(1), k_cache.size(2), v.size(3)});
    const Argument q_out = checks.optional_output("q_out", args.q_out).type_of(k);
    check_together(q, q_out);
    q_out.sizes_of(q);

    const Argument lengths = integers(checks, "lengths", args.lengths).axis_size(0, batches, "the batch");
    const Argument table = checks.optional_input("page_table", args.page_table);
    const auto of_tokens = [&](const char* name, const cw_tensor& view) {
        return checks.optional_input(name, view).types(index_types).sizes({k.size(0), k.size(2)});
    };
    const Argument slots = of_tokens("slots", args.slots), positions = of_tokens("positions", args.positions);
    check_not_both(slots, {table}, "each says where the tokens go");
    if (!slots.present() && !lengths.present())
        fail(CW_INVALID_ARGUMENT, "lengths and slots are both absent: one is required");
    if (!slots.present() && !table.present()) k_cache.axis_size(0, batches, "the batch");
    check_limit("k_cache.sizes[2]", k_cache.size(2), most_rows);
    const Argument new_lengths =
        checks.optional_output("new_lengths", args.new_lengths).type(CW_I32).sizes({batches}).contiguous();
    check_needs(new_lengths, lengths);
    const Argument v_scale = checks.optional_input("v_scale", args.v_scale);
    check_needs(v_scale, v);

    const auto by_tokens = [](const Argument& indices) {
        return Indices{indices.data(), indices.dtype(), indices.stride(1), indices.stride(0)};
    };
    const auto rows = static_cast<int>(k.size(2));
    Append problem{.batches = static_cast<int>(batches),
                   .heads = q.present() ? static_cast<int>(q.size(1)) : 0,
                   .key_heads = static_cast<int>(k.size(1)),
                   .tokens = {packed_integers(starts), {}, rows, rows},
                   .q = view_of(q),
                   .k = view_of(k),
                   .v = view_of(v),
                   .q_out = view_of(q_out),
                   .k_cache = view_of(k_cache),
                   .v_cache = view_of(v_cache),
                   .k_scale = cache_scales_of(checks.optional_input("k_scale", args.k_scale), k_cache, batches),
                   .v_scale = cache_scales_of(v_scale, v_cache, batches),
                   .lengths = packed_integers(lengths),
                   .pages = page_table_of(table, k_cache, batches),
                   .capacity = k_cache.size(2) * (slots.present() ? k_cache.size(0) : table.size(1)),
                   .slots = by_tokens(slots),
                   .positions = by_tokens(positions),
                   .new_lengths = static_cast<int32_t*>(new_lengths.data()),
                   .bad_count = counter_in(checks.counter(args.bad_count))};
    check_limit("batch times tokens", problem.token_count(), INT32_MAX);
    read_rotation(args, checks, k.size(3), problem);
    return problem;
}

} // namespace

std::string Append::summary() const {
    return formatted("%s cache=%s tokens=%" PRId64 " heads=%d key_heads=%d size=%d", cw_dtype_name(k.first.dtype),
                     cw_dtype_name(k_cache.first.dtype), token_count(), heads, key_heads, k.first.columns);
}

} // namespace cw::attention

CW_DEFINE_OPERATION(cache_append, bad_count, cw::attention::describe_append, cw::attention::add_append_instances)
