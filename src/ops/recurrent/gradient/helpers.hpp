// The small kernels around the backward pass's large ones.
#pragma once

#include "ops/recurrent/gradient/gradient.hpp"

namespace cw::recurrent {

// Zeroes the tokens that belong to no sequence.
void clear_idle(const Queue& queue, const Sequences& sequences, const View& view, int heads);
// `gated` holds SSD's result before its gate if dz is wanted, and is left with that result's gradient.
void differentiate_gate(const Queue& queue, const Backward& problem, const View& gated);
// Fills Gradient::decays.
void sum_exponents(const Queue& queue, const Gradient& gradient);

struct GateWorkspace {
    const float* beta_terms;
    float* head_terms; // [interval][rate, bias, skip][head]
    float* skip_terms; // [interval][head][value]
};

// Everything after the kernel for q and k: the gates, the parameters, the partial sums, and the idle tokens.
void finish_gradients(const Queue& queue, const Backward& problem, const Gradient& gradient,
                      const GateWorkspace& workspace);

} // namespace cw::recurrent
