// The scan's two problems, after their arguments have been checked.
#pragma once

#include <string>

#include "crosswave/ssm.h"
#include "dispatch/table.hpp"
#include "ops/ssm/scan/bank_sums.hpp"
#include "tile/sequences/saves.hpp"

namespace cw::ssm {

constexpr int checkpoint_interval = CW_SCAN_CHECKPOINT_INTERVAL;

// What both directions read.
struct Scan {
    int64_t batch;
    int64_t channels;
    int64_t groups;
    int states;
    int checkpoint_states; // more than `states` if this is one bank of a scan
    int parts;             // 2 if a is complex
    Sequences sequences;
    Field u, delta, a, b, c, d, z, delta_bias, initial_state;
    bool b_per_token;
    bool c_per_token;
    bool softplus;
    bool normalizes;
    float epsilon;
    BankSums sums{};

    [[nodiscard]] CW_HOST_DEVICE int64_t length() const { return sequences.tokens.rows; }
    [[nodiscard]] CW_HOST_DEVICE int64_t row_checkpoints() const { return divide_up(length(), checkpoint_interval); }
    // In states. `token` is a multiple of the interval.
    [[nodiscard]] CW_HOST_DEVICE int64_t checkpoint_offset(int64_t row, int64_t token, int64_t channel) const {
        const auto entry = static_cast<int64_t>(static_cast<uint64_t>(token) / checkpoint_interval);
        return ((row * row_checkpoints() + entry) * channels + channel) * checkpoint_states;
    }
    [[nodiscard]] Partition partition(int slab_channels, int chunks = 1) const {
        return {groups, channels / groups, slab_channels, chunks};
    }
    [[nodiscard]] std::string summary() const;
};

struct ForwardProblem : Scan {
    Field out, y, last_state; // the backward pass runs a problem with none of them
    void* checkpoints;
    int64_t* bad_count;
    Saves saves;
    Field saved_states;

    [[nodiscard]] bool empty() const { return channels == 0 || batch == 0; }
};

struct BackwardProblem : Scan {
    bool has_checkpoints;
    const void* checkpoints;
    Field grad_out, grad_last_state;
    Field grad_u, grad_delta, grad_a, grad_b, grad_c, grad_d, grad_z, grad_delta_bias, grad_initial_state, out;
    int64_t* bad_count;

    // Sums over nothing must still be written.
    [[nodiscard]] bool empty() const { return channels == 0 && (batch == 0 || length() == 0 || states == 0); }
};

void fill_forward_table(Table<ForwardProblem>& table);
void add_tiled_instances(Table<ForwardProblem>& table);
void add_tiled_instances(Table<BackwardProblem>& table);
void add_run_instances(Table<ForwardProblem>& table);
void add_run_instances(Table<BackwardProblem>& table);
void add_general_instances(Table<ForwardProblem>& table);
void add_general_instances(Table<BackwardProblem>& table);
// The same tiled instance, for more states than its kernels hold.
template <class Problem>
Instance<Problem> in_banks(const Instance<Problem>& plain);
// The same instance, which also keeps the states that a problem asks for.
Instance<ForwardProblem> with_saves(const Instance<ForwardProblem>& plain);

// Zeroes the per-token outputs where a token belongs to no live sequence, and counts the bad indices.
void clear_idle_tokens(const Queue& queue, const ForwardProblem& problem);
void clear_idle_tokens(const Queue& queue, const BackwardProblem& problem);

} // namespace cw::ssm
