// dbias on Hopper, summed as in bias_kernel.hpp. Every term brings four new operands, so the L2 sets the pace, and the
// tile is the largest whose scores, gradients and total fit in registers together.
#pragma once

#include "ops/attention/bias_terms.hpp"
#include "ops/attention/wgmma_parts.hpp"
#include "tile/chained/staging.hpp"

namespace cw::attention {

struct WgmmaBiasParams {
    TmaView own[2];   // Q and dO
    TmaView other[2]; // K and V
    TmaView bias;
    BiasParams sum;
    int blocks;
};

template <class T, int Size>
struct WgmmaBiasKernel : WgmmaShape {
    using Params = WgmmaBiasParams;
    using Fragment = MmaFragment<T>;
    static constexpr int keys = own_lines;
    static constexpr int stages = Size == 64 ? 5 : 2;
    using Terms = BiasTerms<own_lines, keys>;

    // The operands of one product.
    struct Stage {
        PanelTile<T, own_lines, Size> own;
        PanelTile<T, keys, Size> other;
    };

    struct SharedStorage {
        Stage stage[stages];
        PanelTile<T, own_lines, keys> bias;
        FragmentStaging<Fragment> staging[consumer_waves];
        RingBarriers<stages, 1> ring;
        RingBarriers<1, 1> bias_ring;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        shared.ring.initialize(consumer_waves);
        shared.bias_ring.initialize(consumer_waves);
        Cursors cursors;
        const auto for_each_tile = [&](const auto& visit) CW_INLINE_LAMBDA {
            CW_NO_UNROLL
            for (auto tile = static_cast<uint32_t>(block); tile < params.sum.parts.blocks; tile += params.blocks)
                visit(Terms(params.sum, tile));
        };
        specialise(
            wave(),
            [&]() CW_INLINE_LAMBDA {
                for_each_tile([&](const Terms& tile) CW_INLINE_LAMBDA { fetch(params, shared, tile, cursors); });
            },
            [&](int wave) CW_INLINE_LAMBDA {
                for_each_tile([&](const Terms& tile) CW_INLINE_LAMBDA { sum(shared, tile, cursors, wave); });
            });
    }

  private:
    struct Cursors {
        RingCursor<stages> operands;
        RingCursor<1> bias;
    };

    static CW_DEVICE void fetch(const Params& params, SharedStorage& shared, const Terms& tile, Cursors& cursors) {
        bool has_bias = false;
        CW_NO_UNROLL
        for (Term term = tile.first(); tile.has(term); term = tile.after(term)) {
            CW_UNROLL
            for (int which = 0; which < 2; ++which, cursors.operands.advance()) {
                Stage& stage = shared.stage[cursors.operands.stage];
                TransactionBarrier& filled = shared.ring.acquire(cursors.operands, sizeof(Stage));
                params.own[which].fetch(stage.own, term.batch, term.head, term.queries.first + term.query, 0, filled);
                params.other[which].fetch(stage.other, term.batch, term.head / params.sum.problem.in.group,
                                          term.keys.first + term.key, 0, filled);
            }
            // After the first operands, which need not wait for the end of the tile before.
            if (has_bias) continue;
            has_bias = true;
            const bool in_tiles = params.sum.problem.in.bias_in_tiles;
            TransactionBarrier& filled = shared.bias_ring.acquire(cursors.bias, in_tiles ? sizeof shared.bias : 0);
            if (in_tiles) params.bias.fetch(shared.bias, tile.batch, tile.head, tile.query, tile.key, filled);
            cursors.bias.advance();
        }
    }

    static CW_DEVICE void sum(SharedStorage& shared, const Terms& tile, Cursors& cursors, int wave) {
        const Inputs& in = tile.params.problem.in;
        const auto start_next = [&](FragmentRow<keys>& sums) CW_INLINE_LAMBDA {
            const int index = cursors.operands.stage;
            shared.ring.await(cursors.operands);
            start_scores(sums, shared.stage[index].own, wave / 4, shared.stage[index].other);
            cursors.operands.advance();
            return index;
        };

        FragmentRow<keys> total = {};
        bool has_bias = false;
        CW_NO_UNROLL
        for (Term term = tile.first(); tile.has(term); term = tile.after(term)) {
            OwnStatistic<Fragment> lse;
            OwnStatistic<Fragment> delta;
            lse.read(tile.params.statistics.lse + tile.statistic(term) + wave * fragment_size);
            delta.read(tile.params.statistics.delta + tile.statistic(term) + wave * fragment_size);
            FragmentRow<keys> scores;
            FragmentRow<keys> gradients;
            const int score_stage = start_next(scores);
            const int gradient_stage = start_next(gradients);
            const Band band = Band::of<false>(in, term.queries, term.keys);
            const ScoreRow<Fragment, false, AnyScores> at{
                in, band, term.batch, term.head, term.query + wave * fragment_size, term.key};

            shared.bias_ring.await(cursors.bias);
            has_bias = true;
            await_product<1>(scores);
            shared.ring.release(score_stage);
            at.finish(scores, shared.bias, wave * fragment_size);
            await_product<0>(gradients);
            shared.ring.release(gradient_stage);
            if (lse.any_has_origin())
                at.subtract_origins(scores,
                                    tile.params.statistics.origin + tile.statistic(term) + wave * fragment_size);
            at.to_probabilities(scores, lse);
            at.to_gradients(gradients, scores, delta);
            for_each_element<Fragment, keys / fragment_size>([&](int column, int element) CW_INLINE_LAMBDA {
                total[column][element] += gradients[column][element];
            });
        }
        if (has_bias) {
            shared.bias_ring.release(0);
            cursors.bias.advance();
        }
        tile.write(shared.staging[wave], total, wave);
    }
};

} // namespace cw::attention
