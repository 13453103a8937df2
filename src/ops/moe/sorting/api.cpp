// cw_moe_sorting: checks the arguments.
#include "ops/moe/sorting/problem.hpp"

#include "dispatch/operation.hpp"
#include "ops/moe/arguments.hpp"

namespace cw::moe {
namespace {

int64_t capacity_of(const cw_moe_sorting_args& args, const Argument& ids) {
    ids.types(index_types).rank(2);
    check_range("experts", args.experts, 0, INT32_MAX);
    check_range("keep_empty_experts", args.keep_empty_experts, 0, 1);
    check_tile_size(args.tile_size);
    check_limit("the number of tokens", ids.size(0), most_tokens);
    check_limit("top_k", ids.size(1), most_slots);
    check_limit("experts", args.experts, most_experts);

    // An expert's first tile takes one pair to open, or none if empty experts are kept.
    const int64_t pairs = args.experts == 0 ? 0 : ids.elements();
    const bool keeps = args.keep_empty_experts != 0;
    const int64_t runs = keeps ? args.experts : std::min<int64_t>(args.experts, pairs);
    const int64_t spare_pairs = keeps ? std::max<int64_t>(pairs - 1, 0) : pairs - runs;
    const int64_t entries = (runs + spare_pairs / args.tile_size) * args.tile_size;
    check_limit("the sorted list's capacity", entries, most_entries);
    return entries;
}

IdFormat format_of(cw_moe_id_format format, uint32_t tokens, uint32_t top_k) {
    check_range("id_format", format, CW_MOE_IDS_PACKED, CW_MOE_IDS_FLAT);
    if (format == CW_MOE_IDS_PACKED) return {1, 1U << slot_shift, top_k << slot_shift | tokens};
    return format == CW_MOE_IDS_TOKEN ? IdFormat{1, 0, tokens} : IdFormat{top_k, 1, tokens * top_k};
}

Sorting describe(const cw_moe_sorting_args& args, const Checks& checks) {
    constexpr std::array<cw_dtype, 2> mask_types = {CW_I32, CW_BOOL};
    const Argument ids = checks.input("topk_ids", args.topk_ids);
    const int64_t capacity = capacity_of(args, ids);
    const Argument weights = checks.input("topk_weights", args.topk_weights).type(CW_F32).sizes_of(ids);
    const Argument mask = checks.optional_input("expert_mask", args.expert_mask).types(mask_types).rank(1);
    mask.axis_size(0, args.experts, "the number of experts");
    const Argument live = checks.optional_input("live_tokens", args.live_tokens).type(CW_I32).rank(0, 1);
    live.axis_size(0, 1, "as it is one count");

    const Argument sorted_ids = checks.output("sorted_token_ids", args.sorted_token_ids);
    const Argument sorted_weights = checks.output("sorted_weights", args.sorted_weights);
    const Argument sorted_experts = checks.output("sorted_expert_ids", args.sorted_expert_ids);
    const Argument count = checks.output("sorted_count", args.sorted_count);
    check_sorted_list(sorted_ids, sorted_weights, sorted_experts, count, args.tile_size);
    if (sorted_ids.size(0) < capacity) {
        fail(CW_INVALID_ARGUMENT,
             "sorted_token_ids.sizes[0] is %" PRId64 ": it must be at least %" PRId64
             ", which cw_moe_sorting_capacity gives",
             sorted_ids.size(0), capacity);
    }
    const Argument zeroed = checks.optional_output("zeroed", args.zeroed).rank(2);
    zeroed.axis_size(0, ids.size(0), "the tokens of topk_ids");
    const Argument counter = checks.counter(args.bad_count);

    const auto tokens = static_cast<int>(ids.size(0));
    const auto top_k = static_cast<int>(ids.size(1));
    const auto mask_bytes = static_cast<int>(cw_dtype_size(mask.dtype()));
    check_limit("tokens times top_k", ids.elements(), most_entries);
    return {.ids = rows_of(ids),
            .weights = rows_of(weights),
            .mask = {static_cast<uint8_t*>(mask.data()), mask.stride(0) * mask_bytes},
            .mask_bytes = mask_bytes,
            .live_tokens = static_cast<const int32_t*>(live.data()),
            .sorted_ids = line_of<uint32_t>(sorted_ids),
            .sorted_weights = line_of<float>(sorted_weights),
            .sorted_experts = line_of<int32_t>(sorted_experts),
            .count = line_of<int32_t>(count),
            .zeroing = Zeroing::make(zeroed.data(), static_cast<int>(cw_dtype_size(zeroed.dtype())),
                                     zeroed.elements() != 0 ? zeroed.size(1) : 0, zeroed.stride(0), zeroed.stride(1)),
            .bad = counter_in(counter),
            .format = format_of(args.id_format, tokens, top_k),
            .tokens = tokens,
            .top_k = Divisor::of(top_k),
            .pairs = tokens * top_k,
            .experts = args.experts,
            .tile_size = Divisor::of(args.tile_size),
            .keeps_empty_experts = args.keep_empty_experts != 0,
            .counts = static_cast<int>(count.size(0))};
}

} // namespace

std::string Sorting::summary() const {
    return formatted("%s tokens=%d top_k=%d experts=%d tile_size=%d zeroed_row_bytes=%" PRId64,
                     cw_dtype_name(ids.dtype), tokens, top_k.value, experts, tile_size.value,
                     zeroing.row_units * zeroing.unit_bytes);
}

} // namespace cw::moe

CW_DEFINE_OPERATION(moe_sorting, id_format, cw::moe::describe, cw::moe::add_sorting_instances)

cw_status cw_moe_sorting_capacity(const cw_moe_sorting_args* args, int64_t* entries) {
    return cw::guarded(__func__, [&] {
        cw::not_null(entries, "entries");
        cw_moe_sorting_args ours{};
        cw::read_args(&ours, sizeof ours, offsetof(cw_moe_sorting_args, id_format) + sizeof ours.id_format, args);
        *entries = cw::moe::capacity_of(ours, cw::Checks(cw::Checks::Purpose::query).input("topk_ids", ours.topk_ids));
    });
}
