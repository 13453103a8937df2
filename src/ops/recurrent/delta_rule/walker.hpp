// The delta rule through one chunk. A token writes beta times its error x = v - S' k, which depends on what the tokens
// before it wrote. With the tokens as columns, and each factor and decay left to the `Keys`:
//
//   x   = (v - S k') + x overlaps        overlaps[j][i] = -beta[j] k[j] . k[i], for j < i
//   out = S q' + x weights               weights[j][i]  = beta[j] k[j] . q[i], for j <= i
//   S   = S + (beta x) k
//
// In reverse the same triangular system gives the gradient x of what each token wrote:
//
//   x = (S k' + dout weights) + x overlaps, and S = S + dout q - (beta x) k
#pragma once

#include "ops/recurrent/delta_rule/solver.hpp"

namespace cw::recurrent {

// `Keys` brings q and k, and makes a chunk's tiles and factors from them: see head_keys.hpp and channel_keys.hpp.
template <class Unit, class Shape, Mode Kind, template <class, class, Mode> class KeysOf>
class DeltaWalker : public ChunkWalker<Unit, Shape> {
    using Base = ChunkWalker<Unit, Shape>;
    using Base::fragments;
    using typename Base::Fragment;
    using typename Base::Sums;
    using Keys = KeysOf<Unit, Shape, Kind>;
    static constexpr bool reverse = Kind == Mode::reverse;
    // The errors may outgrow the first guess at them, as a sum of a chunk's tokens can.
    static constexpr int error_headroom = 8;

  public:
    using typename Base::Sources;
    using typename Base::State;

    struct Shared {
        typename Base::ValueTile values, results;
        typename Keys::Shared keys;
        typename State::Shared state;
        typename Base::ValueFeed::Shared value_feed;
    };

    CW_DEVICE DeltaWalker(const Walk& walk, const Sources& sources, Shared& shared, const Job& job)
        : walk_(walk), sources_(sources), shared_(shared), job_(job), value_feed_(shared.value_feed),
          keys_(walk, sources, shared.keys, job) {}

    CW_DEVICE void start(const Piece& piece) {
        send_values(piece);
        keys_.start(piece);
    }

    CW_DEVICE float advance(State& state, const Piece& piece, const Piece& next) {
        auto& system = shared_.keys.system;
        value_feed_.land(shared_.values, sources_.input, Base::value_window(job_, piece));
        keys_.land(piece);
        Unit::settle();
        shared_sync();

        Packed<Fragment> values[fragments];
        keys_.prepare(piece, next, [&]() CW_INLINE_LAMBDA {
            Base::read_values(values, shared_.values);
            write_results();
        });
        send_values(next);
        if (reverse && walk_.out.present()) Base::Output::prefetch_errors(walk_, job_, piece);
        Sums errors[fragments];
        Sums out[fragments];
        keys_.start_reading(state, errors, out);
        const Scale weight_scale = keys_.finish_system(piece);
        Unit::template await<0>(errors);
        if constexpr (Kind == Mode::outputs) Unit::template await<0>(out);
        Unit::publish();
        shared_sync();
        keys_.look_ahead(next);

        scale_by(errors, system.key_entering);
        if constexpr (reverse) {
            rescale<Unit>(errors, state.scale.down * weight_scale.up);
            Unit::template start_across<fragments, true>(
                errors, [&](int step) CW_INLINE_LAMBDA { return operand_of<Fragment>(values[step]); }, system.weights);
            keys_.decay(state);
            Sums gradients[fragments];
            CW_UNROLL
            for (int index = 0; index < fragments; ++index) gradients[index] = bit_cast<Sums>(to_floats(values[index]));
            scale_by(gradients, system.query_factors);
            keys_.start_adding_queries(state, gradients);
            Unit::template await<0>(errors);
            Unit::template await<0>(state.sums);
            rescale<Unit>(errors, weight_scale.down);
        } else {
            CW_UNROLL
            for (int index = 0; index < fragments; ++index) {
                const auto inputs = to_floats(values[index]);
                errors[index] = make_sums<Fragment>([&](int element) CW_INLINE_LAMBDA {
                    return inputs[element] - errors[index][element] * state.scale.down;
                });
            }
            keys_.decay(state);
        }

        const Scale scale = wave_scale<Unit>(errors, error_headroom);
        rescale<Unit>(errors, scale.up);
        typename Unit::Own operands[fragments];
        system.solve(errors, operands);
        rescale<Unit>(errors, scale.down);

        if constexpr (Kind == Mode::outputs) {
            scale_by(out, system.query_factors);
            rescale<Unit>(out, state.scale.down);
            rescale<Unit>(out, scale.up * weight_scale.up);
            Unit::template start_across<fragments, true>(
                out, [&](int step) CW_INLINE_LAMBDA { return operands[step]; }, system.weights);
        } else {
            put_results(errors);
        }
        scale_by(errors, system.key_leaving);
        keys_.start_adding_keys(state, errors);
        if constexpr (Kind == Mode::outputs) {
            Unit::template await<is_narrow<Unit> ? 0 : 1>(out);
            rescale<Unit>(out, scale.down * weight_scale.down);
            put_results(out);
        }
        written_ = piece;
        keys_.fill_gates();
        Unit::template await<0>(state.sums);
        keys_.leave(next);
        return 1;
    }

    CW_DEVICE void finish() {
        shared_sync();
        write_results();
    }

  private:
    CW_DEVICE void send_values(const Piece& piece) {
        if (piece.size > 0) value_feed_.send(shared_.values, sources_.input, Base::value_window(job_, piece));
    }

    static CW_DEVICE void scale_by(Sums (&sums)[fragments], const float* by_token) {
        CW_UNROLL
        for (int index = 0; index < fragments; ++index)
            sums[index] = times<Unit>(sums[index], by_other<Fragment>(by_token + index * fragment_size));
    }

    CW_DEVICE void put_results(const Sums (&sums)[fragments]) {
        CW_UNROLL
        for (int index = 0; index < fragments; ++index) Base::put_values(shared_.results, index, sums[index]);
    }

    CW_DEVICE void write_results() {
        if (!walk_.out.present()) return;
        if constexpr (reverse) {
            Base::Output::write_gradients(shared_.results, shared_.keys.system.betas, walk_, job_, written_);
        } else {
            Base::Output::template write<false>(shared_.results, walk_, job_, written_);
        }
    }

    const Walk& walk_;
    const Sources& sources_;
    Shared& shared_;
    const Job& job_;
    typename Base::ValueFeed value_feed_;
    Keys keys_;
    Piece written_{}; // whose results are in their tile
};

} // namespace cw::recurrent
