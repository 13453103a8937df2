// The decode step, which is a stream of states through the chip. A block takes some channels of one head through
// a few rows of the batch, with their rates in registers, and asks for each row's data while it works on the row
// before.
#pragma once

#include "crosswave/ssm.h"
#include "ops/ssm/functions.hpp"
#include "ops/ssm/update/problem.hpp"
#include "platform/host/launch.hpp"
#include "platform/numbers/quad.hpp"
#include "tile/architecture.hpp"

namespace cw::ssm {

struct UpdateParams {
    UpdateProblem problem;
    int quad_shift; // a channel takes 2^quad_shift threads: at least 4
    int block_channels;
    int block_rows;
    int64_t head_blocks;
};

// `State` is the type of the states, whose quads are aligned vectors, as those of `a` are unless all of a channel's
// states share one rate. It is void for any types and strides.
template <class State>
struct UpdateKernel : KernelDefaults {
    using Arch = AnyChip;
    using Params = UpdateParams;
    static constexpr bool vectors = !std::is_void_v<State>;
    using Stored = Vector<std::conditional_t<vectors, State, float>, 4>;
    static constexpr int threads = 128;
    static constexpr int thread_quads = 4;
    static constexpr int resident_blocks =
        vectors ? one_fewer_with<feature::tight_registers, 4, std::is_same_v<State, float>> : 3;
    static constexpr int thread_coefficients = CW_SCAN_MAX_STATES / threads;

    struct SharedStorage {
        alignas(chunk_bytes) float b[CW_SCAN_MAX_STATES];
        alignas(chunk_bytes) float c[CW_SCAN_MAX_STATES];
        alignas(chunk_bytes) float terms[threads * thread_quads];
        Vector<float, 2> steps[threads]; // dt and dt u
    };

    // A thread has the same quad of states in channels that lie `spacing` apart, and may also own one channel's dt and
    // y.
    struct Role {
        int channel;
        int spacing;
        int first_state;
        int count;    // of states in the quad
        int channels; // of the block
        // The tensors, from this thread's element of row 0.
        AnyFloats state, u, delta, z, b, c, out;

        [[nodiscard]] CW_DEVICE bool has_quad(int index) const {
            return count != 0 && channel + index * spacing < channels;
        }
        [[nodiscard]] CW_DEVICE bool owns_channel() const { return thread_index() < channels; }
    };

    struct Row {
        Slot slot;
        Stored states[thread_quads];
        PendingFloat u, delta, z;
        PendingFloat b[thread_coefficients], c[thread_coefficients];
    };

    struct Weights {
        Quad rates[thread_quads];
        PendingFloat bias, skip;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const UpdateProblem& problem = params.problem;
        const int64_t rows_and_head = block / params.head_blocks;
        const int64_t first_row = rows_and_head / problem.heads * params.block_rows;
        const int64_t head = rows_and_head % problem.heads;
        const int64_t first_channel = (block - rows_and_head * params.head_blocks) * params.block_channels;
        const int channel = thread_index() >> params.quad_shift;
        const int first_state = 4 * (thread_index() & ((1 << params.quad_shift) - 1));
        const Field::Index cell{0, head, first_channel + channel, first_state};
        const Field::Index own{0, head, first_channel + thread_index()};
        const Field::Index coefficient{.group = head / problem.group_heads, .state = thread_index()};
        const Role role{channel,
                        threads >> params.quad_shift,
                        first_state,
                        within_tile(problem.states - first_state, 4),
                        within_tile(problem.head_channels - first_channel, params.block_channels),
                        problem.state.at(cell),
                        problem.u.at(own),
                        problem.delta.at(own),
                        problem.z.at(own),
                        problem.b.at(coefficient),
                        problem.c.at(coefficient),
                        problem.out.at(own)};

        Row next = fetch(problem, role, first_row);
        Weights weights{
            {}, {problem.delta_bias.at(own), role.owns_channel()}, {problem.d.at(own), role.owns_channel()}};
        CW_UNROLL
        for (int index = 0; index < thread_quads; ++index) {
            const int64_t offset = problem.a.offset(cell) + index * role.spacing * problem.a.channel_stride;
            if (role.has_quad(index)) weights.rates[index] = read_rates(problem.a, offset, role.count);
        }
        const int rows = within_tile(problem.batch - first_row, params.block_rows);
        CW_NO_UNROLL
        for (int done = 0; done < rows; ++done) {
            const Row row = next;
            if (done + 1 < rows) next = fetch(problem, role, first_row + done + 1);
            const float out = row.slot.live ? step(params, shared, role, weights, row) : 0;
            if (role.owns_channel())
                (role.out + (first_row + done) * problem.out.row_stride).write(Vector<float, 1>{out});
        }
        // A thread to a row, outside the loop, which has no register to spare.
        if (problem.bad_count != nullptr && head == 0 && first_channel == 0 && thread_index() < rows) {
            add_to_counter(problem.bad_count, problem.slots.is_bad(first_row + thread_index()) ? 1 : 0);
        }
    }

  private:
    static CW_DEVICE int64_t state_offset(const Field& state, const Role& role, const Slot& slot, int index) {
        return slot.index * state.row_stride + index * (role.spacing * state.channel_stride);
    }

    static CW_DEVICE Row fetch(const UpdateProblem& problem, const Role& role, int64_t index) {
        Row row{problem.slots.of(index)};
        CW_UNROLL
        for (int quad = 0; quad < thread_quads; ++quad) {
            if (!row.slot.live || !role.has_quad(quad)) continue;
            row.states[quad] =
                read_states(role.state, state_offset(problem.state, role, row.slot, quad), problem.state, role.count);
        }
        row.u = {role.u + index * problem.u.row_stride, role.owns_channel()};
        row.delta = {role.delta + index * problem.delta.row_stride, role.owns_channel()};
        row.z = {role.z + index * problem.z.row_stride, role.owns_channel()};
        CW_UNROLL
        for (int part = 0; part < thread_coefficients; ++part) {
            if (part * threads + thread_index() >= problem.states) continue;
            row.b[part] = {role.b + (index * problem.b.row_stride + part * threads * problem.b.state_stride), true};
            row.c[part] = {role.c + (index * problem.c.row_stride + part * threads * problem.c.state_stride), true};
        }
        return row;
    }

    // Updates the states, and returns the result of the channel that the thread owns.
    static CW_DEVICE float step(const Params& params, SharedStorage& shared, const Role& role, const Weights& weights,
                                const Row& row) {
        const UpdateProblem& problem = params.problem;
        CW_UNROLL
        for (int part = 0; part < thread_coefficients; ++part) {
            shared.b[part * threads + thread_index()] = row.b[part].value(problem.b.first.dtype);
            shared.c[part * threads + thread_index()] = row.c[part].value(problem.c.first.dtype);
        }
        const float u = row.u.value(problem.u.first.dtype);
        const float raw =
            row.delta.value(problem.delta.first.dtype) + weights.bias.value(problem.delta_bias.first.dtype);
        const float own_step = problem.softplus ? softplus(raw) : raw;
        shared.steps[thread_index()] = {own_step, own_step * u};
        shared_sync();

        if (problem.normalizes) normalize(shared, problem);
        const auto b = load<Quad>(shared.b + role.first_state);
        const auto c = load<Quad>(shared.c + role.first_state);
        CW_UNROLL
        for (int index = 0; index < thread_quads; ++index) {
            const Vector<float, 2> steps = shared.steps[role.channel + index * role.spacing];
            const float exponent = log2_of_e * steps[0];
            Quad values = to_floats(row.states[index]);
            float term = 0;
            CW_UNROLL
            for (int state = 0; state < 4; ++state) {
                values[state] = fast_exp2(exponent * weights.rates[index][state]) * values[state] + steps[1] * b[state];
                if (vectors || state < role.count) term += c[state] * values[state];
            }
            if (role.has_quad(index)) {
                write_states(role.state, state_offset(problem.state, role, row.slot, index), problem.state, role.count,
                             values);
            }
            shared.terms[index * threads + thread_index()] = role.has_quad(index) ? term : 0;
        }
        shared_sync();

        if (!role.owns_channel()) return 0;
        float y = weights.skip.value(problem.d.first.dtype) * u;
        CW_NO_UNROLL
        for (int quad = 0; quad < 1 << params.quad_shift; quad += 4) {
            const auto terms = load<Quad>(&shared.terms[(thread_index() << params.quad_shift) + quad]);
            y += (terms[0] + terms[1]) + (terms[2] + terms[3]);
        }
        return problem.z.present() ? y * silu(row.z.value(problem.z.first.dtype)) : y;
    }

    static CW_DEVICE Stored read_states(const AnyFloats& first, int64_t offset, const Field& field, int count) {
        if constexpr (vectors) {
            return load_streaming<Stored>(static_cast<const State*>(first.data) + offset);
        } else {
            return (first + offset).gather<4>(field.state_stride, count);
        }
    }

    static CW_DEVICE void write_states(const AnyFloats& first, int64_t offset, const Field& field, int count,
                                       const Quad& values) {
        if constexpr (vectors) {
            store_streaming(static_cast<State*>(first.data) + offset, from_floats<State>(values));
        } else {
            (first + offset).scatter(field.state_stride, count, values);
        }
    }

    static CW_DEVICE Quad read_rates(const Field& field, int64_t offset, int count) {
        if constexpr (vectors) {
            const float* first = static_cast<const float*>(field.first.data) + offset;
            if (field.state_stride != 0) return load_constant<Quad>(first);
            const auto rate = load_constant<float>(first);
            return {rate, rate, rate, rate};
        } else {
            return (field.first + offset).gather<4>(field.state_stride, count);
        }
    }

    // In place, half of the block for B and half for C, as the states leave few registers free.
    static CW_DEVICE void normalize(SharedStorage& shared, const UpdateProblem& problem) {
        constexpr int half = threads / 2;
        float* const all = thread_index() < half ? shared.b : shared.c;
        const float scale =
            rms_scale_of(problem.states, problem.epsilon, [&](int state) CW_INLINE_LAMBDA { return all[state]; });
        shared_sync();
        CW_NO_UNROLL
        for (int state = thread_index() % half; state < problem.states; state += half) all[state] *= scale;
        shared_sync();
    }
};

} // namespace cw::ssm
