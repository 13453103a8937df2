// cw_embedding_lookup: checks the arguments. What the tensors hold is on the device, and the kernels check that.
#include "ops/embedding/arguments.hpp"

namespace cw::embedding {
namespace {

constexpr std::array<cw_dtype, 4> output_types = {CW_F16, CW_BF16, CW_F32, CW_U8};

Blob blob_of(const Argument& blob) { return {address_of(blob.type(CW_U8).rank(1).contiguous()), blob.elements()}; }

// The columns that hold values.
int value_columns(const Argument& out, int64_t features_in_a_row) {
    const int64_t trailers = out.dtype() == CW_U8 ? Matrix::trailer_bytes * features_in_a_row : 0;
    if (trailers != 0 && out.size(1) <= trailers) {
        fail(CW_INVALID_ARGUMENT,
             "out.sizes[1] is %" PRId64 ": a u8 output needs its codes and %" PRId64 " bytes of scales and biases",
             out.size(1), trailers);
    }
    check_limit("the number of columns", out.size(1) - trailers, most_columns);
    return static_cast<int>(out.size(1) - trailers);
}

Lookup describe(const cw_embedding_lookup_args& args, const Checks& checks) {
    check_range("pooling", args.pooling, CW_POOLING_SUM, CW_POOLING_NONE);
    check_range("bad_index", args.bad_index, CW_BAD_INDEX_SKIP, CW_BAD_INDEX_STRICT);
    check_range("row_alignment", args.row_alignment, 1, most_row_alignment);
    const bool pools = args.pooling != CW_POOLING_NONE;
    const Argument out = checks.output("out", args.out).types(output_types).rank(2);
    const Argument bad_count = checks.counter(args.bad_count);
    const auto input = [&](const char* name, const cw_tensor& view, bool required) {
        return required ? checks.input(name, view) : checks.optional_input(name, view);
    };

    const Argument row_types = input("row_types", args.row_types, true).type(CW_U8);
    const int64_t features = count_features(row_types, 0);
    const auto per_feature = [&](const char* name, const cw_tensor& view, cw_dtype dtype, bool required,
                                 int extra = 0) {
        return input(name, view, required)
            .type(dtype)
            .rank(1)
            .axis_size(0, features + extra, extra == 0 ? "as for row_types" : "one more than for row_types");
    };
    const Argument host_weights = input("host_weights", args.host_weights, false);
    const Argument weights = input("weights", args.weights, !host_weights.present());
    const Argument placements = per_feature("placements", args.placements, CW_I32, false);
    check_needed(placements, host_weights);

    const Argument indices = input("indices", args.indices, true);
    Bags bags = describe_bags(indices, input("offsets", args.offsets, true), features);
    if (pools) check_limit("the number of indices", bags.index_count, most_pooled_indices);
    bags.takes_every_index = args.bad_index == CW_BAD_INDEX_ROW_ZERO && bags.count != 0;
    const bool is_strict = args.bad_index == CW_BAD_INDEX_STRICT;
    if (is_strict && bags.count == 0 && bags.index_count != 0) {
        fail(CW_INVALID_ARGUMENT, "offsets has 1 element, so no bag holds the %" PRId64 " indices: add their end to it",
             bags.index_count);
    }
    const Argument index_weights = input("index_weights", args.index_weights, false).type(CW_F32).sizes_of(indices);
    out.axis_size(0, pools ? bags.batch : bags.index_count, pools ? "the batch size" : "the number of indices");

    const Argument hash_table = input("hash_table", args.hash_table, false);
    const Argument remap_array = input("remap_array", args.remap_array, false);
    const Argument remap_offsets = per_feature("remap_offsets", args.remap_offsets, CW_I64, false, 1);
    const Argument original_rows = per_feature("original_rows", args.original_rows, CW_I64, false);
    if (hash_table.present() && remap_array.present()) {
        fail(CW_INVALID_ARGUMENT, "hash_table and remap_array are both present: at most one may be");
    }
    const Argument map = hash_table.present() ? hash_table : remap_array;
    check_needed(remap_offsets, map);
    if (!map.present() && (remap_offsets.present() || original_rows.present())) {
        fail(CW_INVALID_ARGUMENT, "%s is present: it needs a hash_table or a remap_array",
             (remap_offsets.present() ? remap_offsets : original_rows).name());
    }
    Remap remap{};
    if (hash_table.present()) remap = describe_hash_table(hash_table, remap_offsets, args.hash_bits);
    if (remap_array.present()) remap = describe_remap_array(remap_array, remap_offsets);

    const Argument cache = input("cache", args.cache, false);
    const Argument locations =
        input("cache_locations", args.cache_locations, false).types(index_types).sizes_of(indices);
    check_byte_rows(cache);
    check_needed(locations, cache);
    check_needed(cache, locations);
    check_needed(placements, cache);

    const Tables tables = {
        .device_blob = blob_of(weights),
        .host_blob = blob_of(host_weights),
        .placements = strided<int32_t>(placements),
        .offsets = strided<int64_t>(per_feature("table_offsets", args.table_offsets, CW_I64, true)),
        .row_types = strided<uint8_t>(row_types),
        .column_offsets = strided<int32_t>(per_feature("column_offsets", args.column_offsets, CW_I32, pools, 1)),
        .rows = strided<int64_t>(per_feature("rows", args.rows, CW_I64, false)),
        .original_rows = strided<int64_t>(original_rows),
        .remap = remap,
        .cache = {address_of(cache), cache.present() ? cache.size(0) : 0, cache.stride(0), cache.size(1),
                  integers(locations)},
        .fp8 = describe_fp8(args.fp8_exponent_bits, args.fp8_exponent_bias),
        .row_alignment = args.row_alignment,
        .columns = value_columns(out, pools ? features : 1),
        .reads_row_zero = args.bad_index == CW_BAD_INDEX_ROW_ZERO,
        .bad_count = counter_in(bad_count),
    };
    return {tables, bags, strided<float>(index_weights), matrix_of(out), args.pooling, is_strict};
}

} // namespace

std::string Lookup::summary() const {
    return formatted("%s features=%" PRId64 " batch=%" PRId64 " indices=%" PRId64 " columns=%d pooling=%d",
                     cw_dtype_name(out.dtype), bags.features, bags.batch, bags.index_count, tables.columns, pooling);
}

} // namespace cw::embedding

CW_DEFINE_OPERATION(embedding_lookup, hash_bits, cw::embedding::describe, cw::embedding::add_lookup_instances)
