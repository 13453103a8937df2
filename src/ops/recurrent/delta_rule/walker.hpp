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
// Those are its `Stage`.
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

    struct Tiles {
        typename Base::ValueTile values, results;
        float betas[Shape::chunk]; // of the results, in reverse
        typename State::Shared state, result_peaks;
        typename Base::ValueFeed::Shared value_feed;
    };

    struct Shared : Tiles {
        typename Keys::Shared keys;
    };

    CW_DEVICE DeltaWalker(const Walk& walk, const Sources& sources, Tiles& tiles, typename Keys::Shared& keys,
                          const Job& job)
        : walk_(walk), sources_(sources), shared_(tiles), job_(job), value_feed_(tiles.value_feed),
          keys_(walk, sources, keys, job) {}
    CW_DEVICE DeltaWalker(const Walk& walk, const Sources& sources, Shared& shared, const Job& job)
        : DeltaWalker(walk, sources, shared, shared.keys, job) {}

    CW_DEVICE void start(const Piece& piece) {
        send_values(piece);
        keys_.start(piece);
    }

    CW_DEVICE float advance(State& state, const Piece& piece, const Piece& next) {
        value_feed_.land(shared_.values, sources_.input, Base::value_window(job_, piece));
        keys_.land(piece);
        Unit::settle();
        Unit::sync();

        Packed<Fragment> values[fragments];
        keys_.prepare(piece, next, [&]() CW_INLINE_LAMBDA {
            Base::read_values(values, shared_.values);
            write_results();
        });
        send_values(next);
        if (reverse && walk_.out.present()) Base::Output::prefetch_errors(walk_, job_, piece);
        Sums errors[fragments];
        Sums out[fragments];
        const auto stage = keys_.stage();
        auto& system = stage.system();
        stage.start_reading(state, errors, out);
        keys_.finish_system(piece);
        Unit::template await<0>(errors);
        if constexpr (Kind == Mode::outputs) Unit::template await<0>(out);
        keys_.share_system(next);

        const Scale weight_scale = system.scale_of_weights();
        scale_by(errors, system.key_entering);
        if constexpr (reverse) {
            rescale<Unit>(errors, state.scale.down * weight_scale.up);
            Unit::template start_across<fragments, true>(
                errors, [&](int step) CW_INLINE_LAMBDA { return operand_of<Fragment>(values[step]); }, system.weights);
            stage.decay(state);
            if constexpr (is_narrow<Unit>) Unit::template await<0>(errors); // which frees its operands' registers
            Sums gradients[fragments];
            CW_UNROLL
            for (int index = 0; index < fragments; ++index) gradients[index] = bit_cast<Sums>(to_floats(values[index]));
            scale_by(gradients, system.query_factors);
            stage.start_adding_queries(state, gradients);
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
            stage.decay(state);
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
        } else if (walk_.out.present()) {
            const Scale kept = team_scale<Unit>(errors, shared_.result_peaks);
            put_results(errors, kept.up);
            undoing_ = kept.down;
            if (reverse && Base::thread() < Shape::chunk) shared_.betas[Base::thread()] = system.betas[Base::thread()];
        }
        const auto finish_outputs = [&]<int Pending>() CW_INLINE_LAMBDA {
            Unit::template await<Pending>(out);
            rescale<Unit>(out, scale.down * weight_scale.down);
            put_results(out);
        };
        // In f16 the last product is waited for at once, so there is nothing to overlap, and few registers.
        if constexpr (Kind == Mode::outputs && is_narrow<Unit>) finish_outputs.template operator()<0>();
        scale_by(errors, system.key_leaving);
        stage.start_adding_keys(state, errors);
        if constexpr (Kind == Mode::outputs && !is_narrow<Unit>) finish_outputs.template operator()<1>();
        written_ = piece;
        keys_.fill_gates();
        Unit::template await<0>(state.sums);
        keys_.leave(next);
        return 1;
    }

    CW_DEVICE void finish() {
        Unit::sync();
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

    CW_DEVICE void put_results(const Sums (&sums)[fragments], float factor = 1) {
        CW_UNROLL
        for (int index = 0; index < fragments; ++index)
            Base::put_values(shared_.results, index, times<Unit>(sums[index], factor));
    }

    CW_DEVICE void write_results() {
        if (!walk_.out.present()) return;
        if constexpr (reverse) {
            Base::Output::write_gradients(shared_.results, shared_.betas, walk_, job_, written_, undoing_);
        } else {
            Base::Output::template write<false>(shared_.results, walk_, job_, written_);
            if (Kind == Mode::errors) Base::Output::keep_error_scales(walk_, job_, written_, undoing_);
        }
    }

    const Walk& walk_;
    const Sources& sources_;
    Tiles& shared_;
    const Job& job_;
    typename Base::ValueFeed value_feed_;
    Keys keys_;
    Piece written_{};   // whose results are in their tile
    float undoing_ = 1; // their scale
};

} // namespace cw::recurrent
