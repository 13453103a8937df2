// Any rule, one token after another in f32. It takes every problem that the matrix units do not.
#pragma once

#include "ops/recurrent/gates.hpp"
#include "ops/recurrent/walk/patch_state.hpp"
#include "ops/recurrent/walk/results.hpp"

namespace cw::recurrent {

template <int WaveSize, int Size, int Chunk = 8>
class TokenWalker {
  public:
    using Arch = Wave<WaveSize>;
    using State = PatchState<WaveSize, Size>;
    static constexpr int chunk = Chunk;
    static constexpr int resident = Size <= 128 ? 3 : WaveSize == 64 ? 2 : 1;
    static constexpr unsigned promises = Size / WaveSize <= 4 ? promise::no_spills : 0;

    struct Sources {
        CW_DEVICE void prefetch_maps() const {}
        static Sources of(const Walk& /*walk*/) { return {}; }
    };

    struct alignas(chunk_bytes) ValueTile {
        static constexpr int rows = chunk;
        float values[chunk][slab_lines];

        CW_DEVICE float* at(int row, int column) { return &values[row][column]; }
    };

    struct Shared {
        alignas(chunk_bytes) float queries[chunk][Size];
        float keys[chunk][Size];
        float decays[chunk][Size];
        ValueTile inputs, results;
        float skips[slab_lines];
        float steps[chunk];
        typename State::Shared state;
    };

    CW_DEVICE TokenWalker(const Walk& walk, const Sources& /*sources*/, Shared& shared, const Job& job)
        : walk_(walk), shared_(shared), job_(job) {}

    CW_DEVICE void start(const Piece& /*piece*/) {}
    CW_DEVICE void finish() {}

    CW_DEVICE float advance(State& state, const Piece& piece, const Piece& next) {
        stage(piece);
        shared_sync();
        state.orient(false);
        float decay = 1;
        CW_NO_UNROLL
        for (int done = 0; done < piece.size; ++done) {
            const int token = walk_.reverse ? piece.size - 1 - done : done;
            const auto input = load<Quad>(shared_.inputs.at(token, State::first_value()));
            Quad result = walk_.reverse ? step_back(state, token, input) : step_on(state, token, input);
            if (walk_.skip.present())
                result = multiply_add(load<Quad>(shared_.skips + State::first_value()), input, result);
            if (State::first_key(0) == 0) store(shared_.results.at(token, State::first_value()), result);
            if (!walk_.corrects()) decay *= shared_.decays[token][0];
        }
        shared_sync();
        using Output = Results<float, chunk, walk_waves * WaveSize>;
        if (walk_.out.present()) {
            walk_.reverse&& walk_.corrects()
                ? Output::write_gradients(shared_.results, shared_.steps, walk_, job_, piece)
                : Output::write(shared_.results, walk_, job_, piece);
        }
        if (next.size > 0) shared_sync();
        return decay;
    }

    // A sequence of one token, whose output goes straight to memory: see step_kernel.hpp.
    CW_DEVICE void decode(State& state) const {
        constexpr Piece piece{0, 1, false};
        stage(piece);
        if (wave_of_team<WaveSize>() == 3 && walk_.z.present() && lane() < slab_lines / run_length)
            store(shared_.results.at(0, lane() * run_length),
                  read_run(job_.values_of(walk_.z, piece), 0, lane() * run_length));
        shared_sync();
        state.orient(false);
        const int value = State::first_value();
        const auto input = load<Quad>(shared_.inputs.at(0, value));
        Quad result = step_on(state, 0, input);
        const Matrix out = job_.out_of(walk_, piece);
        if (State::first_key(0) != 0 || value >= out.columns) return;
        if (walk_.skip.present()) result = multiply_add(load<Quad>(shared_.skips + value), input, result);
        CW_UNROLL
        for (int index = 0; index < 4 && walk_.z.present(); ++index)
            result[index] *= silu(*shared_.results.at(0, value + index));
        out.floats_at(0, value).scatter(out.column_bytes / float_bytes(out.dtype), 4, result);
    }

  private:
    static constexpr int lane_keys = Size / WaveSize;
    using LaneKeys = Vector<float, lane_keys>;

    // Opaque, or the addresses that follow from it are kept through the loop.
    static CW_DEVICE int lane() { return opaque(thread_index()) & (WaveSize - 1); }

    CW_DEVICE Quad step_on(State& state, int token, Quad written) const {
        state.decay(shared_.decays[token]);
        if (walk_.corrects()) written = multiply_add(state.times(shared_.keys[token]), all_four(-1), written);
        state.add(written * all_four(shared_.steps[token]), shared_.keys[token]);
        return walk_.keeps_errors || !walk_.out.present() ? written : state.times(shared_.queries[token]);
    }

    CW_DEVICE Quad step_back(State& state, int token, const Quad& gradient) const {
        state.add(gradient, shared_.queries[token]);
        const Quad read = state.times(shared_.keys[token]);
        const float step = shared_.steps[token];
        if (walk_.corrects()) state.add(read * all_four(-step), shared_.keys[token]);
        state.decay(shared_.decays[token]);
        return walk_.corrects() ? read : read * all_four(step);
    }

    // A wave for each tensor, so that all of a decode step's loads are in flight together.
    CW_DEVICE void stage(const Piece& piece) const {
        const int wave = wave_uniform(wave_index<WaveSize>());
        if (wave == 3) return stage_inputs(piece);
        CW_NO_UNROLL
        for (int token = 0; token < piece.size; ++token) {
            const LaneKeys values =
                wave == 2 ? decays_of(piece.begin + token, token) : coefficients_of(piece.begin + token, wave);
            float* const row = wave == 0   ? shared_.queries[token]
                               : wave == 1 ? shared_.keys[token]
                                           : shared_.decays[token];
            store(row + lane() * lane_keys, values);
        }
    }

    // Zeros beyond the keys.
    [[nodiscard]] CW_DEVICE LaneKeys lane_keys_of(const Matrix& matrix, int row) const {
        const int first = lane() * lane_keys;
        const int count = matrix.present() ? within_tile(walk_.key_size - first, lane_keys) : 0;
        LaneKeys values{};
        if (count > 0)
            values =
                matrix.floats_at(row, first).gather<lane_keys>(matrix.column_bytes / float_bytes(matrix.dtype), count);
        CW_UNROLL
        for (int index = 0; index < lane_keys; ++index) values[index] = index < count ? values[index] : 0;
        return values;
    }

    // q if `which` is 0, and else k.
    [[nodiscard]] CW_DEVICE LaneKeys coefficients_of(int offset, int which) const {
        LaneKeys values = lane_keys_of(job_.rows_of(which == 0 ? walk_.q : walk_.k, job_.group, offset, 1), 0);
        float factor = 1;
        if (walk_.normalizes) {
            float squares = 0;
            CW_UNROLL
            for (const float value : values.values) squares += value * value;
            factor = inverse_norm(lane_sum<WaveSize>(squares));
            if (job_.keeps_norms(walk_) && lane() == 0) job_.norms_at(walk_, offset)[which] = factor;
        }
        CW_UNROLL
        for (float& value : values.values) value = value * factor * (which == 0 ? walk_.scale : 1);
        return values;
    }

    [[nodiscard]] CW_DEVICE LaneKeys decays_of(int offset, int token) const {
        const Gating& gating = walk_.gating;
        const Matrix gate = job_.gates_of(walk_, {offset, 1});
        const bool by_channel = walk_.rule == Rule::channel_delta;
        const PendingFloat raw(gate.floats_at(0), !by_channel);
        const PendingFloat beta(job_.betas_of(walk_, {offset, 1}).floats_at(0), true);
        HeadGate head = HeadGate::of(gating, job_.head, by_channel);
        LaneKeys decays;
        float step = 0;
        if (by_channel) {
            decays = lane_keys_of(gate, 0);
            const LaneKeys bias = lane_keys_of(gating.bias, job_.head);
            CW_UNROLL
            for (int index = 0; index < lane_keys; ++index) {
                head.bias = bias[index];
                decays[index] = fast_exp2(head.decay_gate(gating, decays[index]).exponent);
            }
        } else {
            const float value = raw.value(gate.dtype);
            const TokenGate own = walk_.corrects() ? head.decay_gate(gating, value) : head.step_gate(gating, value);
            step = own.step;
            CW_UNROLL
            for (float& decay : decays.values) decay = fast_exp2(own.exponent);
        }
        if (walk_.corrects()) step = beta_of(gating, beta.value(gating.beta.first.dtype));
        if (lane() == 0) shared_.steps[token] = step;
        return decays;
    }

    CW_DEVICE void stage_inputs(const Piece& piece) const {
        constexpr int row_lanes = slab_lines / run_length;
        const int column = lane() % row_lanes * run_length;
        CW_NO_UNROLL
        for (int token = lane() / row_lanes; token < piece.size; token += WaveSize / row_lanes)
            store(shared_.inputs.at(token, column), read_run(job_.values_of(walk_.input, piece), token, column));
        if (!walk_.skip.present()) return;
        CW_UNROLL
        for (int line = lane(); line < slab_lines; line += WaveSize) {
            const int value = job_.first_line() + line;
            shared_.skips[line] = value < walk_.value_size ? walk_.skip.read(job_.head, value) : 0;
        }
    }

    const Walk& walk_;
    Shared& shared_;
    const Job& job_;
};

} // namespace cw::recurrent
