// cw_quantize_rows: checks the arguments.
#include <cmath>

#include "dispatch/operation.hpp"
#include "ops/quant/quantize_rows/problem.hpp"

namespace cw::quant {
namespace {

constexpr std::array<cw_dtype, 5> quantised_types = {CW_I8, CW_F8_E4M3, CW_F8_E5M2, CW_F8_E4M3_FNUZ, CW_F8_E5M2_FNUZ};

FloatMatrix float_matrix(const Argument& argument) {
    return {argument.data(), argument.dtype(), argument.stride(-2), argument.stride(-1)};
}

RowQuantisation describe_rows(const cw_quantize_rows_args& args, const Checks& checks) {
    const Argument x = checks.input("x", args.x).types(floating_types).rank(2);
    const auto per_column = [&](const char* name, const cw_tensor& view) {
        return checks.optional_input(name, view).types(floating_types).sizes({x.size(1)});
    };
    const Argument residual = checks.optional_input("residual", args.residual).types(floating_types).sizes_of(x);
    const Argument weight = per_column("weight", args.weight);
    const Argument bias = per_column("bias", args.bias);
    const Argument smooth = per_column("smooth", args.smooth);
    const Argument q = checks.output("q", args.q).types(quantised_types).sizes_of(x);
    const Argument scale = checks.output("scale", args.scale).type(CW_F32).sizes({x.size(0)});
    const Argument sum = checks.optional_output("residual_out", args.residual_out).types(floating_types).sizes_of(x);

    sum.apart_from_or_exactly(x).apart_from_or_exactly(residual);
    check_range("norm", args.norm, CW_QUANTIZE_NO_NORM, CW_QUANTIZE_RMS_NORM);
    if (args.norm == CW_QUANTIZE_NO_NORM && (weight.present() || bias.present())) {
        fail(CW_INVALID_ARGUMENT, "%s is given but there is no norm", (weight.present() ? weight : bias).name());
    }
    if (!std::isfinite(args.epsilon) || args.epsilon < 0) {
        fail(CW_INVALID_ARGUMENT, "epsilon is %g: it must be finite and not negative", args.epsilon);
    }

    return {x.size(0),
            x.size(1),
            float_matrix(x),
            float_matrix(residual),
            float_matrix(weight),
            float_matrix(bias),
            float_matrix(smooth),
            float_matrix(sum),
            static_cast<uint8_t*>(q.data()),
            q.stride(0),
            q.stride(1),
            q.dtype(),
            Float8Format::of(q.dtype()),
            static_cast<float*>(scale.data()),
            scale.stride(0),
            args.norm,
            args.epsilon};
}

} // namespace

std::string RowQuantisation::summary() const {
    return formatted("%s to %s rows=%" PRId64 " n=%" PRId64 " norm=%d", cw_dtype_name(x.dtype), cw_dtype_name(q_dtype),
                     rows, width, norm);
}

} // namespace cw::quant

CW_DEFINE_OPERATION(quantize_rows, epsilon, cw::quant::describe_rows, cw::quant::add_row_quantisation_instances)
