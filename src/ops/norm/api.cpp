// cw_norm and cw_norm_backward: check the arguments and state the problems.
#include "crosswave/norm.h"

#include <cmath>

#include "dispatch/float_matrices.hpp"
#include "dispatch/operation.hpp"
#include "ops/norm/problem.hpp"

namespace cw::norm {
namespace {

using Arguments = std::initializer_list<Argument>;

FloatMatrix row_of(const Argument& vector) { return {vector.data(), vector.dtype(), 0, vector.stride(0)}; }

Argument like(const Argument& x, const Argument& argument) { return argument.types(floating_types).sizes_of(x); }

Argument along(const Argument& x, int axis, const Argument& vector) {
    return vector.types(floating_types).sizes({x.size(axis)});
}

void check_no_gate_with(const Argument& z, Arguments others) {
    for (const Argument& other : others) {
        if (!z.present() || !other.present()) continue;
        fail(CW_INVALID_ARGUMENT, "z and %s are both given: a gate cannot be combined with a residual or a row scale",
             other.name());
    }
}

// A thread reads its elements of every matrix before it writes them, so those may be updated in place.
void allow_in_place(Arguments outputs, Arguments matrices) {
    for (const Argument& output : outputs) {
        for (const Argument& matrix : matrices) output.apart_from_or_exactly(matrix);
    }
}

// The arguments that both directions have.
struct Common {
    Argument x;
    Argument row_scale;
    Argument z;
    Argument weight;
    Argument bias;

    template <class Args>
    Common(const Args& args, const Checks& checks)
        : x(checks.input("x", args.x).types(floating_types).rank(2)),
          row_scale(along(x, 0, checks.optional_input("row_scale", args.row_scale))),
          z(like(x, checks.optional_input("z", args.z))),
          weight(along(x, 1, checks.optional_input("weight", args.weight))),
          bias(along(x, 1, checks.optional_input("bias", args.bias))) {}

    template <class Args>
    [[nodiscard]] Norm describe(const Args& args, const Argument& addend, const Argument& mean,
                                const Argument& rstd) const {
        check_range("kind", args.kind, CW_NORM_LAYER, CW_NORM_RMS_ZERO_CENTERED);
        check_range("gate", args.gate, CW_GATE_AFTER_NORM, CW_GATE_SIGMOID_AFTER_NORM);
        const int64_t columns = x.size(1);
        if (args.group_size < 0 || (args.group_size != 0 && columns % args.group_size != 0)) {
            fail(CW_INVALID_ARGUMENT, "group_size is %" PRId64 ": it must be 0, or divide x's %" PRId64 " columns",
                 args.group_size, columns);
        }
        const int64_t groups = args.group_size != 0 ? columns / args.group_size : 1;
        if (args.kind != CW_NORM_LAYER && mean.present()) {
            fail(CW_INVALID_ARGUMENT, "mean is given but kind is not CW_NORM_LAYER: RMSNorm has no mean");
        }
        for (const Argument& statistic : {mean, rstd}) {
            statistic.type(CW_F32).rank(groups == 1 ? 1 : 2, 2);
            statistic.axis_size(0, x.size(0), "x's rows").axis_size(1, groups, "the number of groups");
        }
        const Gate gate = args.gate == CW_GATE_BEFORE_NORM ? Gate::before : Gate::after;
        return {x.size(0),
                groups,
                groups > 1 ? args.group_size : columns,
                args.kind == CW_NORM_LAYER,
                z.present() ? gate : Gate::none,
                args.gate == CW_GATE_SIGMOID_AFTER_NORM,
                args.kind == CW_NORM_RMS_ZERO_CENTERED ? 1 : -0.0F, // which leaves a weight of -0 as it is
                matrix_of(x),
                matrix_of(z.present() ? z : addend),
                matrix_of(row_scale),
                row_of(weight),
                row_of(bias),
                matrix_of(mean),
                matrix_of(rstd)};
    }
};

Forward describe_forward(const cw_norm_args& args, const Checks& checks) {
    const Common common(args, checks);
    const Argument& x = common.x;
    const Argument residual = like(x, checks.optional_input("residual", args.residual));
    const Argument y = like(x, checks.output("y", args.y));
    const Argument residual_out = like(x, checks.optional_output("residual_out", args.residual_out));
    const Argument mean = checks.optional_output("mean", args.mean);
    const Argument rstd = checks.optional_output("rstd", args.rstd);
    const Norm norm = common.describe(args, residual, mean, rstd);
    check_no_gate_with(common.z, {common.row_scale, residual, residual_out});
    allow_in_place({y, residual_out, mean, rstd}, {x, residual, common.z});
    if (!std::isfinite(args.epsilon) || args.epsilon < 0) {
        fail(CW_INVALID_ARGUMENT, "epsilon is %g: it must be finite and not negative", args.epsilon);
    }
    return {norm, matrix_of(y), matrix_of(residual_out), args.epsilon};
}

Backward describe_backward(const cw_norm_backward_args& args, const Checks& checks) {
    const Common common(args, checks);
    const Argument& x = common.x;
    const Argument mean =
        args.kind == CW_NORM_LAYER ? checks.input("mean", args.mean) : checks.optional_input("mean", args.mean);
    const Argument rstd = checks.input("rstd", args.rstd);
    const Argument dy = like(x, checks.input("dy", args.dy));
    const Argument dresidual_out = like(x, checks.optional_input("dresidual_out", args.dresidual_out));
    const Argument dx = like(x, checks.output("dx", args.dx));
    const Argument dresidual = like(x, checks.optional_output("dresidual", args.dresidual));
    const Argument dz = like(x, checks.optional_output("dz", args.dz));
    const Argument dweight = along(x, 1, checks.optional_output("dweight", args.dweight));
    const Argument dbias = along(x, 1, checks.optional_output("dbias", args.dbias));
    const Norm norm = common.describe(args, dresidual_out, mean, rstd);
    if (dz.present() && !common.z.present()) fail(CW_INVALID_ARGUMENT, "dz is given but z is absent: dz needs z");
    check_no_gate_with(common.z, {common.row_scale, dresidual_out, dresidual});
    allow_in_place({dx, dresidual, dz, dweight, dbias}, {x, common.z, dy, dresidual_out});
    return {norm,         matrix_of(dy), matrix_of(dx), matrix_of(dz.present() ? dz : dresidual), row_of(dweight),
            row_of(dbias)};
}

} // namespace

std::string Norm::summary() const {
    return formatted("%s %s rows=%" PRId64 " n=%" PRId64 " groups=%" PRId64, centred ? "layer" : "rms",
                     cw_dtype_name(x.dtype), rows, columns(), groups);
}

} // namespace cw::norm

CW_DEFINE_OPERATION(norm, epsilon, cw::norm::describe_forward, cw::norm::add_forward_instances)
CW_DEFINE_OPERATION(norm_backward, gate, cw::norm::describe_backward, cw::norm::add_backward_instances)
