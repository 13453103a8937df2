// One table, to and from a row format.
#include "ops/embedding/arguments.hpp"

namespace cw::embedding {
namespace {

int checked_row_bytes(cw_row_type type, int64_t dimension) {
    if (element_bits(type) == 0) fail(CW_INVALID_ARGUMENT, "row_type is %d: it is not a cw_row_type", type);
    check_range("dimension", dimension, 0, INT64_MAX);
    check_limit("dimension", dimension, most_columns);
    return row_bytes(type, static_cast<int>(dimension));
}

template <class Args>
Conversion describe(const Args& args, const Argument& values, const Argument& table) {
    values.types(floating_types).rank(2);
    check_byte_rows(table);
    table.axis_size(0, values.size(0), "the rows of values");
    const int bytes = checked_row_bytes(args.row_type, values.size(1));
    if (table.size(1) < bytes) {
        fail(CW_INVALID_ARGUMENT, "table.sizes[1] is %" PRId64 ": a row of %" PRId64 " values of type %d has %d bytes",
             table.size(1), values.size(1), args.row_type, bytes);
    }
    check_limit("table.sizes[1]", table.size(1), 4 * most_columns + most_row_alignment);

    const bool wide = (address_of(table) | table.stride(0) | table.size(1)) % wide_alignment(args.row_type) == 0;
    const Fp8Format fp8 = describe_fp8(args.fp8_exponent_bits, args.fp8_exponent_bias);
    return {.values = matrix_of(values),
            .table = address_of(table),
            .rows = values.size(0),
            .stride = table.stride(0),
            .padded_bytes = static_cast<int>(table.size(1)),
            .dimension = static_cast<int>(values.size(1)),
            .format = {args.row_type, bytes, wide},
            .fp8 = fp8,
            .fp8_limit = fp8.largest()};
}

Conversion describe_quantize(const cw_embedding_quantize_args& args, const Checks& checks) {
    Conversion conversion = describe(args, checks.input("values", args.values), checks.output("table", args.table));
    if (!(args.fp8_largest > 0)) fail(CW_INVALID_ARGUMENT, "fp8_largest is %g: it must be positive", args.fp8_largest);
    conversion.fp8_limit = std::min(conversion.fp8_limit, args.fp8_largest);
    return conversion;
}

Conversion describe_dequantize(const cw_embedding_dequantize_args& args, const Checks& checks) {
    return describe(args, checks.output("values", args.values), checks.input("table", args.table));
}

} // namespace

std::string Conversion::summary() const {
    return formatted("%s row_type=%d rows=%" PRId64 " dimension=%d", cw_dtype_name(values.dtype), format.type, rows,
                     dimension);
}

} // namespace cw::embedding

cw_status cw_embedding_row_bytes(cw_row_type row_type, int64_t dimension, int32_t row_alignment, int64_t* bytes) {
    return cw::guarded(__func__, [&] {
        cw::not_null(bytes, "bytes");
        cw::check_range("row_alignment", row_alignment, 1, cw::embedding::most_row_alignment);
        *bytes = cw::round_up(cw::embedding::checked_row_bytes(row_type, dimension), row_alignment);
    });
}

CW_DEFINE_OPERATION(embedding_quantize, fp8_largest, cw::embedding::describe_quantize,
                    cw::embedding::add_quantize_instances)
CW_DEFINE_OPERATION(embedding_dequantize, fp8_exponent_bias, cw::embedding::describe_dequantize,
                    cw::embedding::add_dequantize_instances)
