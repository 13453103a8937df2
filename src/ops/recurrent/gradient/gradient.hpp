// The last part of the backward pass: the gradients of q, k and the gates.
//
// By then two walks have left the state at the start of each interval, and its gradient at the end. In the delta rule
// they have also left what each token wrote, so it too is now a plain sum of decayed outer products, which is read
// twice: by q with the output's gradient, and by k with minus v's. The intervals are then independent.
#pragma once

#include "ops/recurrent/walk/walk.hpp"

namespace cw::recurrent {

// Tokens between checkpoints. KDA takes its pairs of tokens on the FMA units, so it has fewer.
constexpr int head_interval = 128;
constexpr int channel_interval = 32;
constexpr int gradient_waves = 8;

// The gradient of q, or of k.
struct Side {
    View out;
    int64_t share_bytes; // from one share's partial sums to the next
};

struct Gradient : Recurrence {
    Kept written; // what each token wrote, before its step: v, or the delta rule's error
    View dout;    // from before SSD's gate
    Kept dv;
    Checkpoints states, dstates;
    const Vector<float, 2>* norms;

    int key_slabs;
    int shares; // blocks that divide a group's heads
    Side sides[2];
    bool has_partials; // the sides are f32 in the workspace, and still to be summed and taken through the norms

    // Where a head has one decay. A gate's gradient is a sum over the pairs of tokens on its two sides, and is put
    // together from sums over each token's pairs.
    bool joins_readings;     // the terms are summed over both readings, and each has its own token's step
    float* decays;           // [3][head][token]: the step, and the two parts of the exponents' sum within the piece
    Vector<float, 2>* terms; // [key slab][pass][head][token]
    float* diagonals;        // [key slab][group][token]: SSD's q . k
    float* dots;             // [interval][head][key slab][side][wave]: the state times its gradient
    // KDA's. [interval][head][key]
    View dgate;
    float* rate_terms;
    float* bias_terms;

    // A pass takes each token as the later of its pairs, or as the earlier, for one of the two readings.
    [[nodiscard]] CW_HOST_DEVICE int passes() const { return corrects() && !joins_readings ? 4 : 2; }
    [[nodiscard]] CW_DEVICE Vector<float, 2>* terms_of(int key_slab, int pass, int head) const {
        return terms + (int64_t{key_slab * passes() + pass} * heads + head) * tokens();
    }
    [[nodiscard]] CW_DEVICE float* decays_of(int plane, int head) const {
        return decays + (int64_t{plane} * heads + head) * tokens();
    }
};

} // namespace cw::recurrent
