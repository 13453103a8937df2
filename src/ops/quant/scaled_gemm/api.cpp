// cw_scaled_gemm: checks the arguments.
#include "crosswave/quant.h"
#include "dispatch/coded_arguments.hpp"
#include "dispatch/operation.hpp"
#include "ops/quant/scaled_gemm/problem.hpp"

namespace cw::quant {
namespace {

// These keep the tiles and steps within a schedule's 32-bit counts.
constexpr int64_t most_along_an_axis = int64_t{1} << 34;
constexpr int64_t most_in_a_matrix = int64_t{1} << 39;
// And these the sums within an int32: a term is at most 128 x 128, or 255 x 128 with an int8's zero point.
constexpr int64_t most_int8_terms = 131071;
constexpr int64_t most_shifted_terms = 65536;

constexpr std::array<cw_dtype, 4> int8_outputs = {CW_F16, CW_BF16, CW_F32, CW_I32};

Argument per_line(const Argument& argument, cw_dtype dtype, int64_t lines, const char* rule) {
    argument.type(dtype).rank(0, 1);
    return argument.size(-1) == 1 ? argument : argument.axis_size(0, lines, rule);
}

template <class T>
LineValues<T> line_values(const Argument& argument) {
    return {static_cast<const T*>(argument.data()), argument.stride(-1), argument.present()};
}

OutputMatrix output_matrix(const Argument& argument) {
    const cw_dtype dtype = argument.dtype() == CW_I32 ? cw_dtype{CW_F32} : argument.dtype();
    return OutputMatrix::make({argument.data(), dtype}, 0, argument.stride(-2), argument.stride(-1));
}

ScaledProblem describe(const cw_scaled_gemm_args& args, const Checks& checks) {
    const Argument a = checks.input("a", args.a).types(codes_and_floats).rank(2);
    const Argument b = checks.input("b", args.b).types(code_types).rank(2);
    check_range("a_packing", args.a_packing, CW_PACKING_NONE, CW_PACKING_U4);
    check_range("b_packing", args.b_packing, CW_PACKING_NONE, CW_PACKING_U4);
    const CodedArguments of_a{"a_",
                              a,
                              checks.optional_input("a_block_scales", args.a_block_scales),
                              no_zeros(),
                              args.a_packing,
                              args.a_block_k,
                              1,
                              1,
                              0};
    const CodedArguments of_b{"b_",
                              b,
                              checks.optional_input("b_block_scales", args.b_block_scales),
                              checks.optional_input("b_block_zeros", args.b_block_zeros),
                              args.b_packing,
                              args.b_block_k,
                              args.b_block_n,
                              0,
                              1};
    const int64_t m = a.size(0), n = b.size(1), k = of_a.values();
    const bool halves = args.b_packing != CW_PACKING_NONE;
    if (halves && k % 2 != 0) fail(CW_INVALID_ARGUMENT, "a.sizes[1] is %" PRId64 ": with b_packing it must be even", k);
    b.axis_size(0, halves ? k / 2 : k, halves ? "half of a's columns (k)" : "a's columns (k)");
    const CodedView rows{{a.data(), a.dtype(), m, a.size(1), 0, a.stride(0), a.stride(1)}, of_a.checked()};
    const CodedView columns{{b.data(), b.dtype(), n, b.size(0), 0, b.stride(1), b.stride(0)}, of_b.checked()};
    const bool is_int8 = has_integer_sums(rows.format(), columns.format());
    const Argument d = checks.output("d", args.d).rank(2).sizes({m, n});
    is_int8 ? d.types(int8_outputs) : d.types(floating_types);

    const Argument a_scale = per_line(checks.optional_input("a_scale", args.a_scale), CW_F32, m, "a's rows, or 1");
    const Argument b_scale = per_line(checks.optional_input("b_scale", args.b_scale), CW_F32, n, "b's columns, or 1");
    const Argument zero_point =
        per_line(checks.optional_input("a_zero_point", args.a_zero_point), CW_I32, m, "a's rows, or 1");
    const Argument sums =
        per_line(checks.optional_input("b_column_sums", args.b_column_sums), CW_I32, n, "b's columns, or 1");
    const Argument bias = checks.optional_input("bias", args.bias).types(floating_types).rank(0, 2).broadcasts_to(d);
    check_activation(args.activation);

    if (zero_point.present() && !is_int8) {
        fail(CW_INVALID_ARGUMENT,
             "a_zero_point is given but a is %s: only i8 has one, with a b of i8 and no block scales",
             cw_dtype_name(a.dtype()));
    }
    if (zero_point.present() != sums.present()) {
        fail(CW_INVALID_ARGUMENT, "%s is absent: a_zero_point and b_column_sums must be given together",
             (sums.present() ? zero_point : sums).name());
    }
    if (d.dtype() == CW_I32 &&
        (a_scale.present() || b_scale.present() || bias.present() || args.activation != CW_ACTIVATION_NONE)) {
        fail(CW_INVALID_ARGUMENT, "d.dtype is i32: there must then be no scale, bias or activation");
    }
    if (zero_point.present()) check_limit("k, for int32 sums with a zero point,", k, most_shifted_terms);
    if (is_int8) check_limit("k, for int32 sums,", k, most_int8_terms);
    check_limit("m", m, most_along_an_axis);
    check_limit("n", n, most_along_an_axis);
    check_limit("k", k, most_along_an_axis);
    check_limit("m times n", m * n, most_in_a_matrix);

    return {rows,
            columns,
            {{output_matrix(d), {}, output_matrix(bias), m, n, 1, 0, args.activation},
             line_values<float>(a_scale),
             line_values<float>(b_scale),
             line_values<int32_t>(zero_point),
             line_values<int32_t>(sums),
             counter_in(checks.counter(args.bad_count)),
             is_int8,
             d.dtype() == CW_I32}};
}

void fill_table(Table<ScaledProblem>& table) {
    if constexpr (built_for<Hopper>) {
        add_wgmma_instances(table);
        add_coded_wgmma_instances(table);
    }
    add_tiled_instances(table);
    add_coded_instances(table);
}

} // namespace

std::string ScaledProblem::summary() const {
    return formatted("%s x %s m=%" PRId64 " n=%" PRId64 " k=%" PRId64, cw_dtype_name(a.dtype), cw_dtype_name(b.dtype),
                     a.outer, b.outer, a.values()) +
           a.coding.summary("a_") + b.coding.summary("b_");
}

} // namespace cw::quant

CW_DEFINE_OPERATION(scaled_gemm, activation, cw::quant::describe, cw::quant::fill_table)
