// The operations on indices alone: the two remappings and the bounds check.
#include "ops/embedding/arguments.hpp"

namespace cw::embedding {
namespace {

template <class Args>
Remapping describe_remapping(const Args& args, const Checks& checks, const Argument& map_offsets, const Remap& remap) {
    const Argument indices = checks.input("indices", args.indices);
    const Argument offsets = checks.input("offsets", args.offsets);
    const Bags bags = describe_bags(indices, offsets, count_features(map_offsets, 1));
    const Argument out = checks.output("out", args.out).types(index_types).sizes_of(indices);
    out.apart_from_or_exactly(indices);
    return {bags, remap, integers(out), counter_in(checks.counter(args.bad_count))};
}

Remapping describe_hashmap(const cw_pruned_hashmap_lookup_args& args, const Checks& checks) {
    const Argument table = checks.input("hash_table", args.hash_table);
    const Argument offsets = checks.input("remap_offsets", args.remap_offsets);
    return describe_remapping(args, checks, offsets, describe_hash_table(table, offsets, args.hash_bits));
}

Remapping describe_array(const cw_pruned_array_lookup_args& args, const Checks& checks) {
    const Argument array = checks.input("remap_array", args.remap_array);
    const Argument offsets = checks.input("remap_offsets", args.remap_offsets);
    return describe_remapping(args, checks, offsets, describe_remap_array(array, offsets));
}

BoundsCheck describe_bounds(const cw_embedding_bounds_check_args& args, const Checks& checks) {
    check_range("mode", args.mode, CW_BOUNDS_FATAL, CW_BOUNDS_IGNORE);
    const Argument rows = checks.input("rows", args.rows).type(CW_I64);
    const int64_t features = count_features(rows, 0);
    const Argument batch_offsets = checks.optional_input("batch_offsets", args.batch_offsets).type(CW_I32).rank(1);
    batch_offsets.axis_size(0, features + 1, "one more than for rows");
    const Argument indices = checks.output("indices", args.indices);
    const Argument offsets = checks.output("offsets", args.offsets);
    Bags bags = describe_bags(indices, offsets, features, !batch_offsets.present());
    bags.batch_offsets = strided<int32_t>(batch_offsets);

    int64_t* warning = nullptr;
    if (args.mode != CW_BOUNDS_IGNORE) {
        const Argument given = checks.output("warning", args.warning).type(CW_I64).rank(0, 1);
        given.axis_size(-1, 1, "as it is one count");
        warning = static_cast<int64_t*>(given.data());
    }
    return {bags, strided<int64_t>(rows), warning, args.mode};
}

std::string bags_text(const Bags& bags) {
    return formatted("features=%" PRId64 " bags=%" PRId64 " indices=%" PRId64, bags.features, bags.count,
                     bags.index_count);
}

} // namespace

std::string Remapping::summary() const { return bags_text(bags) + formatted(" entries=%" PRId64, remap.size); }

std::string BoundsCheck::summary() const { return bags_text(bags) + formatted(" mode=%d", mode); }

} // namespace cw::embedding

CW_DEFINE_OPERATION(pruned_hashmap_lookup, hash_bits, cw::embedding::describe_hashmap,
                    cw::embedding::add_remap_instances)
CW_DEFINE_OPERATION(pruned_array_lookup, out, cw::embedding::describe_array, cw::embedding::add_remap_instances)
CW_DEFINE_OPERATION(embedding_bounds_check, mode, cw::embedding::describe_bounds, cw::embedding::add_bounds_instances)
