// The forward kernel of every chip: a block takes a tile of queries through all the keys that they see, or one split
// of them. K and V have one buffer each and take turns: each is fetched while the other is multiplied.
#pragma once

#include "ops/attention/configuration.hpp"
#include "ops/attention/plan.hpp"
#include "ops/attention/scores.hpp"
#include "ops/attention/softmax.hpp"

namespace cw::attention {

struct ForwardParams {
    Inputs in;
    View o; // of the splits, if there are several
    View lse;
    Order order;
    int splits;
};

template <class Fragment, class Configuration>
struct ForwardKernel : Shape<Fragment, Configuration> {
    using S = Shape<Fragment, Configuration>;
    using Arch = typename S::Arch;
    using Hooks = typename S::Hooks;
    using Params = ForwardParams;
    using Queries = OwnLines<S>;
    using KeyTransfer = Transfer<Fragment, S::other_lines, S::size, S::threads, S::any_strides>;
    using ValueTransfer = Transfer<Fragment, S::other_lines, S::size, S::threads, S::any_strides, true>;
    using BiasTransfer = Transfer<Fragment, S::own_lines, S::other_lines, S::threads, true>;
    using Softmax = RunningSoftmax<Fragment>;
    using Softmaxes = Vector<Softmax, S::fragments>;
    // Where sums and scores fill 192 registers, the running maxima and totals wait in shared memory between tiles.
    static constexpr bool parks_softmax =
        S::fragments * (S::size + S::other_lines) / fragment_size * Fragment::per_lane >= 192;
    using Output = typename Fragment::Sums[S::fragments][S::size / fragment_size];

    struct Tiles {
        typename KeyTransfer::Plain k;
        std::conditional_t<Fragment::reads_transposed, typename ValueTransfer::Plain,
                           PaddedTile<Fragment, S::size, S::other_lines>>
            v;
        std::conditional_t<Hooks::has_bias, typename BiasTransfer::Plain, NoTile> bias;
    };

    struct SharedStorage {
        typename Queries::Home q;
        std::conditional_t<parks_softmax, Softmaxes[S::threads], NoTile> softmax;
        union {
            typename Queries::Passage passage;
            Tiles tiles;
            FragmentStaging<Fragment> staging[S::waves];
        };
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        Output output = {};
        Softmaxes in_registers;
        Softmaxes& softmax = home_of(shared, in_registers);
        attend(params, shared, static_cast<uint32_t>(block), output, softmax);
        shared_sync();
        write_results(reread(params), shared, static_cast<uint32_t>(block), output, softmax);
    }

  private:
    static CW_DEVICE Softmaxes& home_of([[maybe_unused]] SharedStorage& shared, Softmaxes& initial) {
        if constexpr (parks_softmax) {
            return shared.softmax[thread_index()] = initial;
        } else {
            return initial;
        }
    }

    static CW_DEVICE void write_results(const Params& params, SharedStorage& shared, uint32_t block,
                                        const Output& output, const Softmaxes& softmax) {
        const Inputs& in = params.in;
        const auto [place, split] = job_of(params, block);
        const Span queries = in.queries.of(place.batch);
        const int wave = S::wave();
        const int batch = split * in.batches + place.batch;
        const int first_row = params.splits > 1 ? 0 : queries.first;
        CW_UNROLL
        for (int row = 0; row < S::fragments; ++row) {
            const int line = place.tile * S::own_lines + wave * S::wave_lines + row * fragment_size;
            const Matrix lse = params.lse.of(batch, place.head, first_row, queries.room).from(line);
            const auto factors = softmax[row].finish(lse, in.sinks.of(0, place.head, 0, queries.room).from(line),
                                                     Hooks::unit(in), in.dropout.gain);
            shared.staging[wave].write(output[row], factors,
                                       params.o.of(batch, place.head, first_row, queries.room).from(line));
        }
        count_clamped(in, int64_t{block} * S::threads + thread_index(), in.batches);
    }

    // After the first tiles, the tops hardly ever need to rise.
    static CW_DEVICE void weigh(typename S::Scores& scores, Output& output, Softmaxes& softmax, float factor) {
        typename Softmax::PerLine tops[S::fragments];
        typename Softmax::PerLine offsets[S::fragments];
        bool unsettled = false;
        CW_UNROLL
        for (int row = 0; row < S::fragments; ++row) {
            tops[row] = softmax[row].lane_tops(scores[row]);
            offsets[row] = softmax[row].offsets(factor);
            unsettled |= softmax[row].is_outgrown(tops[row], factor);
            unsettled |= Softmax::any_is_far(offsets[row]);
        }
        if (ballot(unsettled) != 0) {
            CW_UNROLL
            for (int row = 0; row < S::fragments; ++row) {
                Softmax::rescale(output[row], softmax[row].raise(tops[row], factor));
                offsets[row] = softmax[row].offsets(factor);
                softmax[row].subtract_far_tops(scores[row], offsets[row]);
            }
        }
        CW_UNROLL
        for (int row = 0; row < S::fragments; ++row) softmax[row].weigh(scores[row], offsets[row], factor);
    }

    struct Job {
        Place place;
        int split;
    };

    static CW_DEVICE Job job_of(const Params& params, uint32_t block) {
        return {params.order.at(block / params.splits), static_cast<int>(block % params.splits)};
    }

    static CW_DEVICE void attend(const Params& params, SharedStorage& shared, uint32_t block, Output& output,
                                 Softmaxes& softmax) {
        const Inputs& in = params.in;
        const Job job = job_of(params, block);
        const Place& place = job.place;
        const Span queries = in.queries.of(place.batch);
        const Span keys = in.keys.of(place.batch);
        const Band band = Band::of<false>(in, queries, keys);
        const int first_query = place.tile * S::own_lines;
        const Range walk = band.seen_through<false>(Hooks::folds_scale ? MaskExtents{} : in.mask, place.batch,
                                                    first_query, S::own_lines)
                               .tiles(S::other_lines)
                               .share(job.split, params.splits);
        if (walk.count() == 0) return;

        const int wave = S::wave();
        const int wave_query = first_query + wave * S::wave_lines;
        const int first_key = walk.begin * S::other_lines;
        const int end_key = walk.end * S::other_lines;
        Matrix k =
            in.k.of(place.batch, place.head / in.group, keys.first, smaller(keys.length, end_key)).from(first_key);
        Matrix v =
            in.v.of(place.batch, place.head / in.group, keys.first, smaller(keys.length, end_key)).from(first_key);
        const Matrix bias = in.bias.of(place.batch, place.head).from(first_query);
        const Queries q(shared.q, shared.passage, wave,
                        in.q.of(place.batch, place.head, queries.first, queries.length).from(wave_query));
        if constexpr (S::own_in_registers) shared_sync();

        Tiles& tiles = shared.tiles;
        KeyTransfer key_transfer;
        key_transfer.send(tiles.k, k);
        CW_NO_UNROLL
        for (int key = first_key; k.rows > 0; key += S::other_lines) {
            const bool wave_sees = Hooks::folds_scale || band.shows_any(wave_query, S::wave_lines, key, S::other_lines);
            key_transfer.land(tiles.k, k);
            await_transfers<Arch>();
            shared_sync();

            ValueTransfer value_transfer;
            [[maybe_unused]] BiasTransfer bias_transfer;
            value_transfer.send(tiles.v, v);
            if constexpr (Hooks::has_bias) {
                if (in.bias_in_tiles) bias_transfer.send(tiles.bias, bias.from(0, key));
            }
            typename S::Scores scores = {};
            if (wave_sees) add_scores<Fragment>(scores, q, tiles.k);

            value_transfer.land_across(tiles.v, v);
            if constexpr (Hooks::has_bias) {
                bias_transfer.settle();
                if (in.bias_in_tiles) bias_transfer.land(tiles.bias, bias.from(0, key));
            }
            await_transfers<Arch>();
            shared_sync();

            // Or the two steps in bytes would be kept in registers.
            const bool is_cramped = parks_softmax && chip_has<feature::tightest_registers>();
            const int step = is_cramped ? wave_uniform(key + S::other_lines) - key : S::other_lines;
            k = k.from(step);
            v = v.from(step);
            if (k.rows > 0) key_transfer.send(tiles.k, k);
            if (!wave_sees) continue;
            const auto row_at = [&](int query) CW_INLINE_LAMBDA {
                return ScoreRow<Fragment, false, Hooks>{in, band, place.batch, place.head, query, key};
            };
            CW_UNROLL
            for (int row = 0; row < S::fragments; ++row) {
                row_at(wave_query + row * fragment_size)
                    .adjust(scores[row], tiles.bias, wave * S::wave_lines + row * fragment_size);
            }
            const int query = wave_uniform(wave_query); // or the limits of each line would be kept in registers
            if (!band.shows_all(query, S::wave_lines, key, S::other_lines)) {
                CW_UNROLL
                for (int row = 0; row < S::fragments; ++row)
                    row_at(query + row * fragment_size).hide(scores[row], -INFINITY);
            }
            weigh(scores, output, softmax, Hooks::unit(in) * log2_e);
            CW_UNROLL
            for (int row = 0; row < S::fragments; ++row) row_at(wave_query + row * fragment_size).weigh(scores[row]);
            add_weighted<Fragment>(output, scores, tiles.v);
        }
    }
};

} // namespace cw::attention
