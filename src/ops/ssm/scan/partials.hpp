// Gradients that are sums over blocks. Each block leaves its share in the workspace, and a last launch adds the shares
// in a fixed order, which is why the backward pass repeats bit for bit.
#pragma once

#include "ops/ssm/scan/problem.hpp"

namespace cw::ssm {

// A block sums grad_b and grad_c over this many channels before they leave it.
constexpr int gradient_slab_channels = 64;

struct Partials {
    // [row][slab][token][b, c][part][state]
    float* by_token;
    // [sequence][chunk][channel], then [a, b, c][state][part], d and delta_bias; b and c only if one is constant
    float* by_channel;

    static CW_HOST_DEVICE int token_floats(const Scan& scan) {
        return scan.b_per_token || scan.c_per_token ? 2 * scan.parts * scan.states : 0;
    }
    static CW_HOST_DEVICE int channel_matrices(const Scan& scan) {
        return scan.b_per_token && scan.c_per_token ? 1 : 3;
    }
    static CW_HOST_DEVICE int channel_floats(const Scan& scan) {
        return channel_matrices(scan) * scan.parts * scan.states + 2;
    }

    [[nodiscard]] CW_DEVICE float* of_token(const Scan& scan, const Partition& partition, int64_t row, int64_t slab,
                                            int64_t token) const {
        return by_token + ((row * partition.slabs() + slab) * scan.length() + token) * token_floats(scan);
    }

    [[nodiscard]] CW_DEVICE float* of_channel(const Scan& scan, const Partition& partition,
                                              const Partition::Place& place, int64_t channel) const {
        return by_channel +
               ((place.sequence * partition.chunks + place.chunk) * scan.channels + channel) * channel_floats(scan);
    }
};

void sum_partials(const Queue& queue, const BackwardProblem& problem, const Partition& partition,
                  const Partials& partials);

} // namespace cw::ssm
