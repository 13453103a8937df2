// The backward kernel of every chip. It runs twice: owning keys it gives dK and dV, and owning queries it gives dQ.
// Each run forms the scores anew, and in return every output has one writer and a fixed order of summation.
//
//   own lines   walked tiles   scores    gradients   outputs
//   K, V        Q, dO          K Q^T     V dO^T      dK += dS^T Q, dV += P^T dO
//   Q, dO       K, V           Q K^T     dO V^T      dQ += dS K
#pragma once

#include "ops/attention/configuration.hpp"
#include "ops/attention/plan.hpp"
#include "ops/attention/scores.hpp"

namespace cw::attention {

struct BackwardParams {
    Backward problem;
    Statistics statistics;
    Order order;
};

template <class Fragment, class Configuration, bool OwnsKeys>
struct BackwardKernel : Shape<Fragment, Configuration> {
    using S = Shape<Fragment, Configuration>;
    using Arch = typename S::Arch;
    using Params = BackwardParams;
    // Wider outputs would not fit in registers, so several blocks each take some columns.
    static constexpr int columns = smaller(S::size, 128);
    static constexpr int passes = S::size / columns;
    // A tile in flight needs a buffer of its own; one in registers does not.
    static constexpr int stages = all_have<Arch, feature::async_copy> ? 2 : 1;
    static constexpr bool transposes = !Fragment::reads_transposed;
    static_assert(S::any_strides && Statistics::padding % S::wave_lines == 0 && S::threads >= 2 * S::other_lines);

    using Own = OwnLines<S>;
    using FirstTransfer = Transfer<Fragment, S::other_lines, S::size, S::threads, true, true>;
    using SecondTransfer = Transfer<Fragment, S::other_lines, S::size, S::threads, true, OwnsKeys>;
    using BiasTransfer = Transfer<Fragment, OwnsKeys ? S::other_lines : S::own_lines,
                                  OwnsKeys ? S::own_lines : S::other_lines, S::threads, true>;
    using Transposed = PaddedTile<Fragment, columns, S::other_lines>;
    using Output = typename Fragment::Sums[S::fragments][columns / fragment_size];

    struct Stage {
        typename FirstTransfer::Plain first;   // Q or K
        typename SecondTransfer::Plain second; // dO or V
        std::conditional_t<transposes, Transposed, NoTile> first_transposed;
        std::conditional_t<transposes && OwnsKeys, Transposed, NoTile> second_transposed;
        typename BiasTransfer::Plain bias;
        OtherStatistic<Fragment, S::other_lines> statistics[2];
    };

    struct SharedStorage {
        typename Own::Home own[2];
        union {
            typename Own::Passage passage;
            Stage stage[stages];
            FragmentStaging<Fragment> staging[S::waves];
        };
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        Output first_output = {};
        Output second_output = {};
        differentiate(params, Job::of(params, static_cast<uint32_t>(block)), shared, first_output, second_output);
        shared_sync();

        const Job job = Job::of(reread(params), static_cast<uint32_t>(block));
        const Backward& problem = job.params.problem;
        const Inputs& in = problem.in;
        const Place& place = job.place;
        const Span own = OwnsKeys ? job.keys : job.queries;
        const int wave = S::wave();
        CW_UNROLL
        for (int row = 0; row < S::fragments; ++row) {
            const auto part_of = [&](const View& view) CW_INLINE_LAMBDA {
                return view.of(place.batch, place.head, own.first, own.room)
                    .from(place.tile * S::own_lines + wave * S::wave_lines + row * fragment_size, job.first_column);
            };
            shared.staging[wave].write(first_output[row], in.scale, part_of(OwnsKeys ? problem.dk : problem.dq));
            if constexpr (OwnsKeys)
                shared.staging[wave].write(second_output[row], in.dropout.gain, part_of(problem.dv));
        }
    }

  private:
    // A tile of the walk. Keys meet the queries of every head of their group.
    struct Step {
        int head; // of the queries
        int line;
    };

    struct Job {
        Params params; // a copy, or clang finds too many reads of the argument to follow and moves it to scratch memory
        Place place;
        Span queries;
        Span keys;
        int first_column;

        static CW_DEVICE Job of(const Params& params, uint32_t block) {
            const Place place = params.order.at(block / passes);
            return {params, place, params.problem.in.queries.of(place.batch), params.problem.in.keys.of(place.batch),
                    static_cast<int>(block % passes) * columns};
        }

        // Q or K, and dO or V.
        template <bool OfKeys>
        [[nodiscard]] CW_DEVICE Matrix operand(int which, Step step) const {
            const Inputs& in = params.problem.in;
            if constexpr (OfKeys) {
                const int head = OwnsKeys ? in.key_head_of(place.head) : place.head / in.group;
                return (which == 0 ? in.k : in.v).of(place.batch, head, keys.first, keys.length).from(step.line);
            } else {
                return (which == 0 ? in.q : params.problem.d_o)
                    .of(place.batch, step.head, queries.first, queries.length)
                    .from(step.line);
            }
        }
        [[nodiscard]] CW_DEVICE Matrix bias(Step step) const {
            const Matrix all = params.problem.in.bias.of(place.batch, step.head);
            const int own = place.tile * S::own_lines;
            return OwnsKeys ? all.from(step.line, own) : all.from(own, step.line);
        }
        [[nodiscard]] CW_DEVICE int64_t statistic(Step step) const {
            return params.statistics.index(params.problem.in.queries, queries, place.batch, step.head) + step.line;
        }
    };

    // All that a step reads, on its way to a stage.
    class Transfers {
      public:
        CW_DEVICE void send(const Job& job, Step step, Stage& stage) {
            first_.send(stage.first, job.template operand<!OwnsKeys>(0, step));
            second_.send(stage.second, job.template operand<!OwnsKeys>(1, step));
            if (job.params.problem.in.bias_in_tiles) bias_.send(stage.bias, job.bias(step));
            const int thread = thread_index();
            if (OwnsKeys && thread < 2 * S::other_lines) {
                const float* plane = thread < S::other_lines ? job.params.statistics.lse : job.params.statistics.delta;
                statistic_ = plane[job.statistic(step) + thread % S::other_lines];
            }
        }

        CW_DEVICE void land(const Job& job, Step step, Stage& stage) {
            const Matrix first = job.template operand<!OwnsKeys>(0, step);
            const Matrix second = job.template operand<!OwnsKeys>(1, step);
            first_.land(stage.first, first);
            second_.land(stage.second, second);
            if constexpr (transposes) first_.land_transposed(stage.first_transposed, first, job.first_column);
            if constexpr (transposes && OwnsKeys)
                second_.land_transposed(stage.second_transposed, second, job.first_column);
            bias_.settle();
            if constexpr (OwnsKeys) await_load(statistic_);
            if (job.params.problem.in.bias_in_tiles) bias_.land(stage.bias, job.bias(step));
            const int thread = thread_index();
            if (OwnsKeys && thread < 2 * S::other_lines) {
                stage.statistics[thread / S::other_lines].values[thread % S::other_lines] = statistic_;
            }
            await_transfers<Arch>();
        }

      private:
        FirstTransfer first_;
        SecondTransfer second_;
        BiasTransfer bias_;
        float statistic_ = 0;
    };

    static CW_DEVICE void differentiate(const Params& params, const Job& job, SharedStorage& shared,
                                        Output& first_output, [[maybe_unused]] Output& second_output) {
        const Inputs& in = job.params.problem.in;
        const Band band = Band::of<OwnsKeys>(in, job.queries, job.keys);
        const Range walk =
            band.template seen_through<OwnsKeys>(in.mask, job.place.batch, job.place.tile * S::own_lines, S::own_lines)
                .tiles(S::other_lines);
        const Range heads = OwnsKeys ? in.heads_of(job.place.head) : Range{job.place.head, job.place.head + 1};
        if (walk.count() == 0 || heads.count() == 0) return;

        const int wave = S::wave();
        const Step own{job.place.head, job.place.tile * S::own_lines + wave * S::wave_lines};
        const Own first_own(shared.own[0], shared.passage, wave, job.template operand<OwnsKeys>(0, own));
        const Own second_own(shared.own[1], shared.passage, wave, job.template operand<OwnsKeys>(1, own));
        [[maybe_unused]] OwnStatistic<Fragment> lse[S::fragments];
        [[maybe_unused]] OwnStatistic<Fragment> delta[S::fragments];
        if constexpr (!OwnsKeys) read_statistics(job, own, lse, delta);
        if constexpr (S::own_in_registers) shared_sync();

        Transfers transfers;
        Step next{heads.begin, walk.begin * S::other_lines};
        transfers.send(job, next, shared.stage[0]);
        CW_NO_UNROLL
        for (int turn = 0; next.head < heads.end; turn = (turn + 1) % stages) {
            const Step step = next;
            Stage& stage = shared.stage[turn];
            if constexpr (stages == 1) shared_sync();
            transfers.land(job, step, stage);
            shared_sync();

            next.line += S::other_lines;
            if (next.line == walk.end * S::other_lines) next = {step.head + 1, walk.begin * S::other_lines};
            if (next.head < heads.end) transfers.send(job, next, shared.stage[(turn + 1) % stages]);
            if (!band.shows_any(own.line, S::wave_lines, step.line, S::other_lines)) continue;

            const bool walked_origins = OwnsKeys && stage.statistics[0].any_has_origin();
            typename S::Scores scores = {};
            typename S::Scores gradients = {};
            add_scores<Fragment>(scores, first_own, stage.first);
            add_scores<Fragment>(gradients, second_own, stage.second);
            CW_UNROLL
            for (int row = 0; row < S::fragments; ++row) {
                // Or the limits of each fragment would be kept in registers.
                const int line = S::fragments == 1 ? own.line : wave_uniform(opaque(own.line + row * fragment_size));
                const ScoreRow<Fragment, OwnsKeys, typename S::Hooks> at{params.problem.in, band, job.place.batch,
                                                                         step.head,         line, step.line};
                at.finish(scores[row], stage.bias, wave * S::wave_lines + row * fragment_size);
                if (OwnsKeys ? walked_origins : lse[row].any_has_origin()) {
                    const float* const origins = reread_in_loop<Arch>(params).statistics.origin;
                    at.subtract_origins(scores[row], origins + job.statistic(OwnsKeys ? step : Step{step.head, line}));
                }
                if constexpr (OwnsKeys) {
                    at.to_probabilities(scores[row], stage.statistics[0]);
                    at.to_gradients(gradients[row], scores[row], stage.statistics[1]);
                    at.through_cap(gradients[row], scores[row], stage.statistics[0]);
                } else {
                    at.to_probabilities(scores[row], lse[row]);
                    at.to_gradients(gradients[row], scores[row], delta[row]);
                    at.through_cap(gradients[row], scores[row], lse[row]);
                }
            }
            if constexpr (OwnsKeys)
                add_across(second_output, scores, stage.second, stage.second_transposed, job.first_column);
            add_across(first_output, gradients, stage.first, stage.first_transposed, job.first_column);
        }
    }

    static CW_DEVICE void read_statistics(const Job& job, Step own, OwnStatistic<Fragment> (&lse)[S::fragments],
                                          OwnStatistic<Fragment> (&delta)[S::fragments]) {
        // A tile may overhang the padding. A wave out there sees no key, so any numbers will do.
        if (S::own_lines > Statistics::padding && own.line >= job.queries.length) own.line = 0;
        const int64_t first = job.statistic(own);
        CW_UNROLL
        for (int row = 0; row < S::fragments; ++row) {
            lse[row].read(job.params.statistics.lse + first + row * fragment_size);
            delta[row].read(job.params.statistics.delta + first + row * fragment_size);
        }
        CW_UNROLL
        for (int row = 0; row < S::fragments; ++row) {
            await_load(lse[row].values[0]);
            await_load(delta[row].values[0]);
        }
    }

    template <class Plain, class Turned>
    static CW_DEVICE void add_across(Output& output, const typename S::Scores& weights, [[maybe_unused]] Plain& plain,
                                     [[maybe_unused]] Turned& transposed, [[maybe_unused]] int first_column) {
        if constexpr (transposes) {
            add_weighted<Fragment>(output, weights, transposed);
        } else {
            add_weighted<Fragment>(output, weights, plain, first_column);
        }
    }
};

} // namespace cw::attention
