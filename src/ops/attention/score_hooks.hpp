// The variants of attention, each a small hook on a row of scores (see scores.hpp). A kernel names those that it has.
#pragma once

#include <cmath>

#include "ops/attention/direct_bias.hpp"
#include "ops/attention/dropout.hpp"
#include "ops/attention/geometry.hpp"
#include "tile/activation.hpp"
#include "tile/reread.hpp"

namespace cw::attention {

// A hook derives from this, and replaces what it needs to. `at` is the ScoreRow.
struct ScoreHook {
    // Before the softmax. `bias` is a tile of queries by keys, with the row's own lines from `bias_line` on.
    template <class Row, class Scores, class BiasTile>
    static CW_DEVICE void adjust(const Row& /*at*/, Scores& /*scores*/, BiasTile& /*bias*/, int /*bias_line*/) {}

    // After it.
    template <class Row, class Scores>
    static CW_DEVICE void weigh(const Row& /*at*/, Scores& /*probabilities*/) {}

    // Whether it has itself turned dO V^T into dS, and done to P what `weigh` did.
    template <class Row, class Scores, class Statistic>
    static CW_DEVICE bool differentiate(const Row& /*at*/, Scores& /*gradients*/, Scores& /*probabilities*/,
                                        const Statistic& /*delta*/) {
        return false;
    }
};

// The product whose scaled value is the capped score.
CW_DEVICE float capped_product(float product, float inward, float outward) {
    const float argument = product * inward, square = argument * argument;
    // Near zero the exponential would cancel.
    const float near = product * polynomial(square, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315);
    const float far = outward * (1 - 2 * fast_reciprocal(1 + fast_exp2(2 * log2_e * argument)));
    return square < 0.0625F ? near : far;
}

struct Capping : ScoreHook {
    static constexpr Options options = option::softcap;

    template <class Row, class Sums, int Count, class BiasTile>
    static CW_DEVICE void adjust(const Row& at, Sums (&scores)[Count], BiasTile& /*bias*/, int /*bias_line*/) {
        if (!at.in.softcap.active()) return;
        const SoftCap& cap = reread_in_loop<typename Row::Fragment::Arch>(at.in).softcap;
        for_each_element<typename Row::Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            scores[column][element] = opaque(capped_product(scores[column][element], cap.inward, cap.outward));
        });
    }
};

// Forms the true score, in one FMA with any bias.
template <Options Biases>
struct ScaleAndBias : ScoreHook {
    static constexpr Options options = option::any_scale | Biases;

    template <class Row, class Sums, int Count, class BiasTile>
    static CW_DEVICE void adjust(const Row& at, Sums (&scores)[Count], [[maybe_unused]] BiasTile& bias,
                                 [[maybe_unused]] int bias_line) {
        using Fragment = typename Row::Fragment;
        const float scale = at.in.scale;
        if constexpr ((Biases & option::tiled_bias) != 0) {
            if (at.in.bias_in_tiles) return add_tile<Row>(scores, scale, bias, bias_line);
        }
        if ((Biases & option::direct_bias) == 0 || !at.in.bias.present()) return scale_all<Fragment>(scores, scale);

        const Inputs& in = reread_in_loop<typename Fragment::Arch>(at.in);
        if (in.mask.present()) {
            const int query = Row::owns_keys ? at.first_other : at.first_own;
            const int key = Row::owns_keys ? at.first_own : at.first_other;
            const int end_key = smaller(key + (Row::owns_keys ? 1 : Count) * fragment_size, in.keys.longest);
            const MaskExtent extent = in.mask.at(at.batch, smaller(query, in.queries.longest - 1));
            if (key >= extent.clear.begin && end_key <= extent.clear.end) return scale_all<Fragment>(scores, scale);
            if (extent.is_exact()) return scale_within(at, scores, extent.seen.within({0, most_rows}), key);
        }
        DirectBias<Fragment, Row::owns_keys>{in.bias.of(at.batch, at.head), at.first_own, at.first_other,
                                             at.fresh_lane()}
            .scale_and_add(scores, scale);
    }

  private:
    template <class Fragment, class Sums, int Count>
    static CW_DEVICE void scale_all(Sums (&scores)[Count], float scale) {
        for_each_element<Fragment, Count>([&](int column, int element)
                                              CW_INLINE_LAMBDA { scores[column][element] *= scale; });
    }

    // For a mask that shows these keys and no others.
    template <class Row, class Sums, int Count>
    static CW_DEVICE void scale_within(const Row& at, Sums (&scores)[Count], Range keys, int first_key) {
        using Fragment = typename Row::Fragment;
        const int lane = at.fresh_lane();
        const int origin =
            first_key - keys.begin + (Row::owns_keys ? Fragment::own(lane, 0) : Fragment::other(lane, 0));
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const int step =
                Row::owns_keys ? Fragment::own(0, element) : column * fragment_size + Fragment::other(0, element);
            const bool shown = static_cast<unsigned>(origin + step) < static_cast<unsigned>(keys.count());
            scores[column][element] = fmaf(scores[column][element], at.in.scale, shown ? 0 : -INFINITY);
        });
    }

    template <class Row, class Sums, int Count, class BiasTile>
    static CW_DEVICE void add_tile(Sums (&scores)[Count], float scale, BiasTile& bias, int bias_line) {
        using Fragment = typename Row::Fragment;
        CW_UNROLL
        for (int column = 0; column < Count; ++column) {
            const auto values = read_sums<Fragment, Row::owns_keys>(bias, bias_line, column * fragment_size);
            CW_UNROLL
            for (int element = 0; element < Fragment::per_lane; ++element) {
                scores[column][element] = fmaf(scores[column][element], scale, values[element]);
            }
        }
    }
};

struct Alibi : ScoreHook {
    static constexpr Options options = option::alibi;

    template <class Row, class Sums, int Count, class BiasTile>
    static CW_DEVICE void adjust(const Row& at, Sums (&scores)[Count], BiasTile& /*bias*/, int /*bias_line*/) {
        using Fragment = typename Row::Fragment;
        if (!at.in.slopes.present()) return;
        const auto slope = load_uniform<float>(at.in.slopes.of(at.batch, at.head).data);
        const int lane = at.fresh_lane();
        const int origin = at.first_other + Fragment::other(lane, 0);
        for_each_element<Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const auto distance =
                static_cast<float>(at.first_own + Fragment::own(lane, element) + at.band.diagonal - origin);
            const auto step = static_cast<float>(column * fragment_size + Fragment::other(0, element));
            scores[column][element] = fmaf(-slope, fabsf(distance - step), scores[column][element]);
        });
    }
};

struct Dropping : ScoreHook {
    static constexpr Options options = option::dropout;

    template <class Row, class Sums, int Count>
    static CW_DEVICE void weigh(const Row& at, Sums (&probabilities)[Count]) {
        if (!at.in.dropout.active()) return;
        const auto kept = draw<Count>(at);
        for_each_element<typename Row::Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            if (!kept(column, element)) probabilities[column][element] = 0;
        });
    }

    template <class Row, class Sums, int Count, class Statistic>
    static CW_DEVICE bool differentiate(const Row& at, Sums (&gradients)[Count], Sums (&probabilities)[Count],
                                        const Statistic& delta) {
        if (!at.in.dropout.active()) return false;
        const auto kept = draw<Count>(at);
        for_each_element<typename Row::Fragment, Count>([&](int column, int element) CW_INLINE_LAMBDA {
            const float probability = probabilities[column][element];
            const float gradient = kept(column, element) ? gradients[column][element] * at.in.dropout.gain : 0;
            gradients[column][element] = probability * (gradient - delta(column, element));
            probabilities[column][element] = kept(column, element) ? probability : 0;
        });
        return true;
    }

  private:
    template <int Count, class Row>
    static CW_DEVICE KeptBits<typename Row::Fragment, Row::owns_keys, Count> draw(const Row& at) {
        const Inputs& rare = reread_in_loop<typename Row::Fragment::Arch>(at.in);
        return {rare.dropout, at.batch * rare.heads + at.head, at.first_own, at.first_other};
    }
};

// A kernel's hooks, in the order in which they run. With none, the products stay unscaled and the scale is folded into
// the exponent's one FMA.
template <class... Hooks>
struct Scoring {
    static constexpr Options options = (Options{0} | ... | Hooks::options);
    static constexpr bool has_bias = (options & option::tiled_bias) != 0;
    static constexpr bool folds_scale = (options & option::any_scale) == 0;

    // What a score of 1 in a kernel's registers stands for.
    static CW_HOST_DEVICE float unit(const Inputs& in) { return folds_scale ? in.scale : 1; }

    template <class... Arguments>
    static CW_DEVICE void adjust([[maybe_unused]] Arguments&... arguments) {
        (Hooks::adjust(arguments...), ...);
    }
    template <class... Arguments>
    static CW_DEVICE void weigh([[maybe_unused]] Arguments&... arguments) {
        (Hooks::weigh(arguments...), ...);
    }
    template <class... Arguments>
    static CW_DEVICE bool differentiate([[maybe_unused]] Arguments&... arguments) {
        return (Hooks::differentiate(arguments...) || ...);
    }
};

struct PlainScores : Scoring<> {};
struct AnyScores : Scoring<Capping, ScaleAndBias<option::tiled_bias | option::direct_bias>, Alibi, Dropping> {};
// For a kernel with too few registers for dropout's generator, or for a direct bias on its way.
struct BiasedScores : Scoring<Capping, ScaleAndBias<option::tiled_bias>, Alibi> {};
// For one with no shared memory left for tiles of a bias, and no registers for dropout's generator.
struct UntiledScores : Scoring<Capping, ScaleAndBias<option::direct_bias>, Alibi> {};

} // namespace cw::attention
