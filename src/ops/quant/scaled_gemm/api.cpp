// cw_scaled_gemm: checks the arguments.
#include "crosswave/quant.h"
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

constexpr std::array<cw_dtype, 5> byte_types = {CW_I8, CW_F8_E4M3, CW_F8_E5M2, CW_F8_E4M3_FNUZ, CW_F8_E5M2_FNUZ};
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
    const Argument a = checks.input("a", args.a).types(byte_types).rank(2);
    const bool is_int8 = a.dtype() == CW_I8;
    const Argument b = checks.input("b", args.b).rank(2).axis_size(0, a.size(1), "a's columns (k)");
    is_int8 ? b.type_of(a) : b.types(std::span(byte_types).subspan(1));
    const int64_t m = a.size(0), n = b.size(1), k = a.size(1);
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
        fail(CW_INVALID_ARGUMENT, "a_zero_point is given but a is %s: only i8 has one", cw_dtype_name(a.dtype()));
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

    return {{a.data(), a.dtype(), m, k, 0, a.stride(0), a.stride(1)},
            {b.data(), b.dtype(), n, k, 0, b.stride(1), b.stride(0)},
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
    if constexpr (built_for<Hopper>) add_wgmma_instances(table);
    add_tiled_instances(table);
    add_fallback_instances(table);
}

} // namespace

std::string ScaledProblem::summary() const {
    return formatted("%s x %s m=%" PRId64 " n=%" PRId64 " k=%" PRId64, cw_dtype_name(a.dtype), cw_dtype_name(b.dtype),
                     a.outer, b.outer, a.depth);
}

} // namespace cw::quant

CW_DEFINE_OPERATION(scaled_gemm, activation, cw::quant::describe, cw::quant::fill_table)
