// cw_quantize_rows: checks the arguments.
#include <bit>
#include <cmath>

#include "dispatch/operation.hpp"
#include "ops/quant/quantize_rows/problem.hpp"

namespace cw::quant {
namespace {

constexpr std::array<cw_dtype, 5> quantised_types = {CW_I8, CW_F8_E4M3, CW_F8_E5M2, CW_F8_E4M3_FNUZ, CW_F8_E5M2_FNUZ};

FloatMatrix float_matrix(const Argument& argument) {
    return {argument.data(), argument.dtype(), argument.stride(-2), argument.stride(-1)};
}

void check_blocks(const cw_quantize_rows_args& args, int64_t width, const Argument& scale,
                  const Argument& global_scale) {
    const int size = args.block_size;
    if (size != 0 && (size < 16 || size > 256 || (size & (size - 1)) != 0))
        fail(CW_INVALID_ARGUMENT, "block_size is %d: it must be 16, 32, 64, 128, 256, or 0 for the whole row", size);
    check_range(size == 0 ? "packing, with no block_size," : "packing", args.packing, CW_PACKING_NONE,
                size == 0 ? CW_PACKING_NONE : CW_PACKING_E2M1);
    size == 0 ? scale.type(CW_F32) : scale.types(std::array<cw_dtype, 3>{CW_F32, CW_U8, CW_F8_E4M3});
    const bool may_round = size != 0 && scale.dtype() != CW_F8_E4M3;
    check_range(may_round ? "power_of_two" : "power_of_two, for these scales,", args.power_of_two, 0,
                may_round ? 1 : 0);
    if (size != 0 && width % 8 != 0)
        fail(CW_INVALID_ARGUMENT, "x.sizes[1] is %" PRId64 ": with a block_size it must be a multiple of 8", width);
    if (global_scale.present() && scale.dtype() != CW_F8_E4M3)
        fail(CW_INVALID_ARGUMENT, "global_scale is given but scale is not of e4m3");
}

RowQuantisation describe_rows(const cw_quantize_rows_args& args, const Checks& checks) {
    const Argument x = checks.input("x", args.x).types(floating_types).rank(2);
    const auto per_column = [&](const char* name, const cw_tensor& view) {
        return checks.optional_input(name, view).types(floating_types).sizes({x.size(1)});
    };
    const Argument residual = checks.optional_input("residual", args.residual).types(floating_types).sizes_of(x);
    const Argument weight = per_column("weight", args.weight);
    const Argument bias = per_column("bias", args.bias);
    const Argument gate = checks.optional_input("gate", args.gate).types(floating_types).sizes_of(x);
    check_activation(args.activation);
    if (args.activation != CW_ACTIVATION_NONE && !gate.present())
        fail(CW_INVALID_ARGUMENT, "gate is absent: activation requires it");
    const Argument ids = checks.optional_input("smooth_ids", args.smooth_ids)
                             .types(index_types)
                             .rank(2)
                             .axis_size(0, x.size(0), "x's rows");
    const Argument smooth =
        ids.present() ? checks.optional_input("smooth", args.smooth) : per_column("smooth", args.smooth);
    check_needs(ids, smooth);
    if (ids.present()) smooth.types(floating_types).rank(2).axis_size(1, x.size(1), "x's columns");
    check_limit("smooth_ids.sizes[1] (top_k)", ids.size(1), 255);
    const int64_t rows = x.size(0) * ids.size(1);

    const Argument q = checks.output("q", args.q), scale = checks.output("scale", args.scale);
    const Argument global_scale = checks.optional_input("global_scale", args.global_scale)
                                      .type(CW_F32)
                                      .rank(0, 1)
                                      .axis_size(-1, 1, "as it is one number");
    check_blocks(args, x.size(1), scale, global_scale);
    const bool is_packed = args.packing != CW_PACKING_NONE;
    (is_packed ? q.type(CW_U8) : q.types(quantised_types)).sizes({rows, x.size(1) / (is_packed ? 2 : 1)});
    args.block_size == 0 ? scale.sizes({rows}) : scale.sizes({rows, divide_up(x.size(1), args.block_size)});
    const Argument sum = checks.optional_output("residual_out", args.residual_out).types(floating_types).sizes_of(x);

    sum.apart_from_or_exactly(x).apart_from_or_exactly(residual);
    check_not_both(ids, {sum}, "a row of x is then read several times");
    check_range("norm", args.norm, CW_QUANTIZE_NO_NORM, CW_QUANTIZE_RMS_NORM);
    if (args.norm == CW_QUANTIZE_NO_NORM && (weight.present() || bias.present())) {
        fail(CW_INVALID_ARGUMENT, "%s is given but there is no norm", (weight.present() ? weight : bias).name());
    }
    if (!std::isfinite(args.epsilon) || args.epsilon < 0) {
        fail(CW_INVALID_ARGUMENT, "epsilon is %g: it must be finite and not negative", args.epsilon);
    }

    return {rows,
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
            scale.data(),
            scale.stride(0),
            args.norm,
            args.epsilon,
            float_matrix(gate),
            args.activation,
            {ids.data(), ids.dtype(), ids.stride(1), ids.stride(0)},
            ids.size(1),
            smooth.size(-2),
            counter_in(checks.counter(args.bad_count)),
            args.block_size,
            std::countr_zero(static_cast<unsigned>(args.block_size)),
            args.power_of_two != 0,
            scale.dtype(),
            scale.stride(1),
            static_cast<const float*>(global_scale.data())};
}

} // namespace

std::string RowQuantisation::summary() const {
    return formatted("%s to %s rows=%" PRId64 " n=%" PRId64 " norm=%d", cw_dtype_name(x.dtype), cw_dtype_name(q_dtype),
                     rows, width, norm) +
           (gate.present() ? " gated" : "") + (smooth_ids.present() ? " experts" : "") +
           (block_size != 0 ? formatted(" block_size=%d", block_size) : "");
}

} // namespace cw::quant

CW_DEFINE_OPERATION(quantize_rows, epsilon, cw::quant::describe_rows, cw::quant::add_row_quantisation_instances)
