// dbias: a block keeps one tile of it in f32 registers, and adds every tile of dS that shares it.
// No dS ever reaches memory, the order of the sum is fixed, and a tile that nothing sees is written as zeros.
//
// The products go in slices of 64 columns, so one kernel serves every head size.
#pragma once

#include "ops/attention/bias_terms.hpp"
#include "ops/attention/configuration.hpp"
#include "ops/attention/scores.hpp"

namespace cw::attention {

template <int Resident>
struct BiasTiling : Defaults {
    static constexpr int size = 64;
    static constexpr int other_lines = waves * fragment_size;
    static constexpr int resident = Resident;
};

template <class Fragment, class Configuration>
struct BiasKernel : Shape<Fragment, Configuration> {
    using S = Shape<Fragment, Configuration>;
    using Arch = typename S::Arch;
    using Params = BiasParams;
    using Job = BiasTerms<S::own_lines, S::other_lines>;
    using QueryTransfer = Transfer<Fragment, S::own_lines, S::size, S::threads, true>;
    using KeyTransfer = Transfer<Fragment, S::other_lines, S::size, S::threads, true>;
    using BiasTransfer = Transfer<Fragment, S::own_lines, S::other_lines, S::threads, true>;

    // A slice in flight needs a buffer of its own. One in registers needs only a barrier, and that leaves CDNA the room
    // for a second block.
    static constexpr int buffers = all_have<Arch, feature::mfma> || sizeof(typename Fragment::Element) == 4 ? 1 : 2;

    struct Operands {
        typename QueryTransfer::Plain own;
        typename KeyTransfer::Plain other;
    };

    struct SharedStorage {
        typename BiasTransfer::Plain bias;
        union {
            Operands operands[buffers]; // Q and K; dO and V
            FragmentStaging<Fragment> staging[S::waves];
        };
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        typename S::Scores total = {};
        add_terms(Job(params, block), shared, total);
        shared_sync();
        const int wave = S::wave();
        Job(reread(params), block).write(shared.staging[wave], total[0], wave);
    }

  private:
    static CW_DEVICE Term uniform_term(const Term& term) {
        return {wave_uniform(term.index), wave_uniform(term.batch), wave_uniform(term.head), wave_uniform(term.query),
                wave_uniform(term.key),   uniform(term.queries),    uniform(term.keys)};
    }

    // A slice of Q and K, or of dO and V.
    class Transfers {
      public:
        CW_DEVICE void send(const Job& job, const Term& term, int which, int column, Operands& operands) {
            const Backward& problem = reread_in_loop<Arch>(job.params).problem;
            const Inputs& in = problem.in;
            own_ = (which == 0 ? in.q : problem.d_o)
                       .of(term.batch, term.head, term.queries.first, term.queries.length)
                       .from(term.query, column);
            other_ = (which == 0 ? in.k : in.v)
                         .of(term.batch, term.head / in.group, term.keys.first, term.keys.length)
                         .from(term.key, column);
            own_transfer_.send(operands.own, own_);
            other_transfer_.send(operands.other, other_);
        }

        CW_DEVICE void land(Operands& operands) {
            if constexpr (buffers == 1) shared_sync();
            own_transfer_.land(operands.own, own_);
            other_transfer_.land(operands.other, other_);
            await_transfers<Arch>();
            shared_sync();
        }

      private:
        Matrix own_;
        Matrix other_;
        QueryTransfer own_transfer_;
        KeyTransfer other_transfer_;
    };

    static CW_DEVICE void add_terms(const Job& job, SharedStorage& shared, typename S::Scores& total) {
        const Inputs& in = job.params.problem.in;
        const Statistics& statistics = job.params.statistics;
        Term next = uniform_term(job.first());
        if (!job.has(next)) return;

        const Matrix bias = in.bias.of(job.batch, job.head).from(job.query, job.key);
        BiasTransfer bias_transfer;
        Transfers transfers;
        if (in.bias_in_tiles) bias_transfer.send(shared.bias, bias);
        transfers.send(job, next, 0, 0, shared.operands[0]);
        bias_transfer.settle();
        if (in.bias_in_tiles) bias_transfer.land(shared.bias, bias);

        const int line = S::wave() * fragment_size;
        const int size = larger(larger(in.q.first.columns, in.v.first.columns), 1);
        const auto multiply = [&](typename S::Scores& sums, Operands& operands) CW_INLINE_LAMBDA {
            const auto own = [&](int /*row*/, int step) CW_INLINE_LAMBDA {
                return Fragment::read_own(operands.own, line, step * fragment_size);
            };
            add_scores<Fragment>(sums, own, operands.other);
        };

        CW_NO_UNROLL
        while (job.has(next)) {
            const Term term = next;
            OwnStatistic<Fragment> lse;
            OwnStatistic<Fragment> delta;
            const auto read_statistics = [&]() CW_INLINE_LAMBDA {
                const int64_t index = job.statistic(term) + line;
                lse.read(statistics.lse + index);
                delta.read(statistics.delta + index);
            };
            if constexpr (!has_wide_operands<Fragment>) read_statistics();

            typename S::Scores scores = {};
            typename S::Scores gradients = {};
            CW_NO_UNROLL
            for (int column = 0; column < size; column += S::size) {
                transfers.land(shared.operands[0]);
                transfers.send(job, term, 1, column, shared.operands[buffers - 1]);
                multiply(scores, shared.operands[0]);

                transfers.land(shared.operands[buffers - 1]);
                const bool is_last = column + S::size >= size;
                if (is_last) next = uniform_term(job.after(term));
                if (job.has(next)) transfers.send(job, next, 0, is_last ? 0 : column + S::size, shared.operands[0]);
                multiply(gradients, shared.operands[buffers - 1]);
            }

            if constexpr (has_wide_operands<Fragment>) read_statistics(); // no registers held them through the products
            const Band band = Band::of<false>(in, term.queries, term.keys);
            const ScoreRow<Fragment, false, AnyScores> at{in, band, term.batch, term.head, term.query + line, term.key};
            at.finish(scores[0], shared.bias, line);
            if (lse.any_has_origin()) at.subtract_origins(scores[0], statistics.origin + job.statistic(term) + line);
            at.to_probabilities(scores[0], lse);
            at.to_gradients(gradients[0], scores[0], delta);
            for_each_element<Fragment, S::other_fragments>([&](int column, int element) CW_INLINE_LAMBDA {
                total[0][column][element] += gradients[0][column][element];
            });
        }
    }
};

} // namespace cw::attention
