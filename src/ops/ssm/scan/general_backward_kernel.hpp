// The backward scan for any problem. A block takes its slab a few channels at a time, each time through the whole
// sequence, and adds to its own partial sums. A complex gradient is d/d(real) + i d/d(imaginary), as in PyTorch.
#pragma once

#include "ops/ssm/scan/general_block.hpp"
#include "ops/ssm/scan/partials.hpp"

namespace cw::ssm {

template <class Number>
struct GeneralBackwardKernel : KernelDefaults {
    using Arch = AnyChip;
    using Block = GeneralBlock<Number>;
    static constexpr int threads = general_threads;
    static constexpr unsigned promises = is_complex<Number> ? 0 : promise::no_spills;

    struct Params {
        BackwardProblem problem; // with its checkpoints, wherever they came from
        Partition partition;
        Partials partials;
    };

    struct SharedStorage {
        GeneralStorage common;
        Elements pulls; // the gradient of y
        Elements adjoint_b, decay_slope, grad_delta;
    };

    // What a thread carries through a sequence.
    struct Cell {
        Number rate;
        Number carried;
        Number sums[3];  // the gradients of a, and of a constant b and c
        float scalar[2]; // those of d and delta_bias
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block_index) {
        const BackwardProblem& problem = params.problem;
        const Partition::Place place = params.partition.place(block_index, 0, 1);
        const Sequence sequence = problem.sequences[place.sequence];
        const TokenRange range = TokenRange::of(sequence);
        const bool has_tokens = sequence.slot.live && range.first < range.end;

        for (int done = 0; done < place.channels;) {
            Block block(problem, shared.common, sequence.row, place.group, place.first_channel + done,
                        place.channels - done);
            Cell cell{problem.a.read_or_zero<Number>(block.cell(0), block.active()),
                      problem.grad_last_state.read_or_zero<Number>(block.cell(place.sequence),
                                                                   block.active() && sequence.slot.live)};
            for (int64_t start = (range.end - 1) & -int64_t{checkpoint_interval};
                 has_tokens && start + checkpoint_interval > range.first; start -= checkpoint_interval) {
                block.enter(start, range);
                reverse_interval(cell, block, shared, params, place, sequence, start, done == 0);
                shared_sync();
            }
            finish(cell, block, params, place, sequence);
            done += block.channels();
        }
    }

  private:
    static CW_DEVICE Number state_before(const Block& block, const BackwardProblem& problem, const Sequence& sequence,
                                         int64_t start) {
        if (!block.active()) return {};
        const Field::Index index = block.cell(sequence.slot.index);
        if (start < sequence.tokens.first) return problem.initial_state.read_or_zero<Number>(index, sequence.continues);
        return static_cast<const Number*>(
            problem.checkpoints)[problem.checkpoint_offset(sequence.row, start, index.channel) + index.state];
    }

    static CW_DEVICE void reverse_interval(Cell& cell, const Block& block, SharedStorage& shared, const Params& params,
                                           const Partition::Place& place, const Sequence& sequence, int64_t start,
                                           bool first_channels) {
        const BackwardProblem& problem = params.problem;
        block.for_each_element([&](int channel, int token, const Field::Index& index) CW_INLINE_LAMBDA {
            const float gate = problem.z.present() ? silu(problem.z.read(index)) : 1;
            shared.pulls[channel][token] = problem.grad_out.read(index) * gate;
        });
        shared_sync();
        const float* steps = shared.common.steps[block.own_channel()];
        const float* u = shared.common.u[block.own_channel()];
        const float* pulls = shared.pulls[block.own_channel()];
        const auto b = block.b();
        const auto c = block.c();

        Number states[checkpoint_interval + 1] = {state_before(block, problem, sequence, start)};
        CW_UNROLL
        for (int token = 0; token < checkpoint_interval; ++token) {
            states[token + 1] =
                exponential(steps[token] * cell.rate) * states[token] + steps[token] * u[token] * b[token];
        }
        Number adjoints[checkpoint_interval] = {};
        float slopes[checkpoint_interval] = {};
        CW_UNROLL
        for (int token = checkpoint_interval - 1; token >= 0; --token) {
            if (token >= block.tokens()) continue;
            adjoints[token] = output_weight<Number> * pulls[token] * conjugate(c[token]) + cell.carried;
            cell.carried = conjugate(exponential(steps[token] * cell.rate)) * adjoints[token];
            const Number grad_exponent = cell.carried * conjugate(states[token]);
            cell.sums[0] += steps[token] * grad_exponent;
            slopes[token] = real_part(conjugate(cell.rate) * grad_exponent);
        }

        block.sum_over_states(shared.common.y,
                              [&](int token) CW_INLINE_LAMBDA { return real_part(c[token] * states[token + 1]); });
        block.sum_over_states(shared.adjoint_b, [&](int token) CW_INLINE_LAMBDA {
            return real_part(conjugate(b[token]) * adjoints[token]);
        });
        block.sum_over_states(shared.decay_slope, [&](int token) CW_INLINE_LAMBDA { return slopes[token]; });
        emit(block, shared, problem);
        shared_sync();
        for (int token = 0; token < block.tokens(); ++token) {
            cell.scalar[0] += pulls[token] * u[token];
            cell.scalar[1] += shared.grad_delta[block.own_channel()][token];
        }

        float* slab_sums = params.partials.of_token(problem, params.partition, sequence.row, place.slab, 0);
        const auto gather = [&](int matrix, bool per_token, const auto& term) CW_INLINE_LAMBDA {
            if (per_token) return add_to_partials(block, problem, slab_sums, matrix, first_channels, term);
            CW_UNROLL
            for (int token = 0; token < checkpoint_interval; ++token) {
                if (token < block.tokens()) cell.sums[1 + matrix] += term(token);
            }
        };
        gather(0, problem.b_per_token,
               [&](int token) CW_INLINE_LAMBDA { return steps[token] * u[token] * adjoints[token]; });
        gather(1, problem.c_per_token, [&](int token) CW_INLINE_LAMBDA {
            return output_weight<Number> * pulls[token] * conjugate(states[token + 1]);
        });
    }

    template <class Term>
    static CW_DEVICE void add_to_partials(const Block& block, const Scan& scan, float* slab_sums, int matrix,
                                          bool starts, const Term& term) {
        CW_UNROLL
        for (int part = 0; part < (is_complex<Number> ? 2 : 1); ++part) {
            block.sum_over_channels(
                [&](int token)
                    CW_INLINE_LAMBDA { return part == 0 ? real_part(term(token)) : imaginary_part(term(token)); },
                [&](int64_t token, int state, float sum) CW_INLINE_LAMBDA {
                    float& total = slab_sums[((2 * token + matrix) * scan.parts + part) * scan.states + state];
                    total = starts ? sum : total + sum;
                });
        }
    }

    static CW_DEVICE void emit(const Block& block, SharedStorage& shared, const BackwardProblem& problem) {
        block.for_each_element([&](int channel, int token, const Field::Index& index) CW_INLINE_LAMBDA {
            const float u = shared.common.u[channel][token];
            const float skip = problem.d.read_or_zero(index);
            const float adjoint_b = shared.adjoint_b[channel][token];
            const float raw = problem.delta.read(index) + problem.delta_bias.read_or_zero(index);
            const float grad_delta =
                (u * adjoint_b + shared.decay_slope[channel][token]) * (problem.softplus ? sigmoid(raw) : 1);
            shared.grad_delta[channel][token] = grad_delta;
            problem.grad_delta.write(index, grad_delta);
            problem.grad_u.write(index,
                                 skip * shared.pulls[channel][token] + shared.common.steps[channel][token] * adjoint_b);

            const float y = output_weight<Number> * shared.common.y[channel][token] + skip * u;
            const Gate gate = problem.z.present() ? gate_of(problem.z.read(index)) : Gate{1, 0};
            problem.grad_z.write(index, problem.grad_out.read(index) * y * gate.slope);
            problem.out.write(index, y * gate.value);
        });
    }

    static CW_DEVICE void finish(const Cell& cell, const Block& block, const Params& params,
                                 const Partition::Place& place, const Sequence& sequence) {
        const BackwardProblem& problem = params.problem;
        if (block.own_channel() >= block.channels()) return;
        const Field::Index index = block.cell(place.sequence);
        float* sums = params.partials.of_channel(problem, params.partition, place, index.channel);
        if (block.own_state() == 0) {
            sums[Partials::channel_floats(problem) - 2] = cell.scalar[0];
            sums[Partials::channel_floats(problem) - 1] = cell.scalar[1];
        }
        if (!block.active()) return;
        problem.grad_initial_state.write(index, sequence.continues ? cell.carried : Number{});
        CW_UNROLL
        for (int matrix = 0; matrix < 3; ++matrix) {
            if (matrix >= Partials::channel_matrices(problem)) continue;
            store(sums + (matrix * problem.states + index.state) * problem.parts, cell.sums[matrix]);
        }
    }
};

} // namespace cw::ssm
