// cw_gated_activation and cw_gated_activation_backward: check the arguments and state the problems.
#include "crosswave/activation.h"

#include "dispatch/float_matrices.hpp"
#include "dispatch/operation.hpp"
#include "ops/activation/problem.hpp"

namespace cw::activation {
namespace {

Argument like(const Argument& gate, const Argument& argument) { return argument.types(floating_types).sizes_of(gate); }

Gated describe(const Argument& gate, const Argument& up, cw_activation activation) {
    check_activation(activation);
    return {gate.size(0), gate.size(1), activation, matrix_of(gate), matrix_of(up)};
}

Forward describe_forward(const cw_gated_activation_args& args, const Checks& checks) {
    const Argument gate = checks.input("gate", args.gate).types(floating_types).rank(2);
    const Argument up = like(gate, checks.input("up", args.up));
    const Argument y = like(gate, checks.output("y", args.y));
    for (const Argument& input : {gate, up}) y.apart_from_or_exactly(input);
    return {describe(gate, up, args.activation), matrix_of(y)};
}

Backward describe_backward(const cw_gated_activation_backward_args& args, const Checks& checks) {
    const Argument gate = checks.input("gate", args.gate).types(floating_types).rank(2);
    const Argument up = like(gate, checks.input("up", args.up));
    const Argument dy = like(gate, checks.input("dy", args.dy));
    const Argument dgate = like(gate, checks.output("dgate", args.dgate));
    const Argument dup = like(gate, checks.output("dup", args.dup));
    for (const Argument& input : {gate, up, dy}) {
        dgate.apart_from_or_exactly(input);
        dup.apart_from_or_exactly(input);
    }
    return {describe(gate, up, args.activation), matrix_of(dy), matrix_of(dgate), matrix_of(dup)};
}

} // namespace

std::string Gated::summary() const {
    return formatted("%s rows=%" PRId64 " n=%" PRId64, cw_dtype_name(gate.dtype), rows, columns);
}

} // namespace cw::activation

CW_DEFINE_OPERATION(gated_activation, activation, cw::activation::describe_forward,
                    cw::activation::add_forward_instances)
CW_DEFINE_OPERATION(gated_activation_backward, activation, cw::activation::describe_backward,
                    cw::activation::add_backward_instances)
