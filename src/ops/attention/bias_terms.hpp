// A tile of dbias, and the tiles of dS that it sums: those of all the batches, heads, queries and keys that share it.
#pragma once

#include "ops/attention/plan.hpp"
#include "tile/chained/staging.hpp"

namespace cw::attention {

struct BiasParams {
    Backward problem;
    Statistics statistics;
    BiasParts parts;
};

struct Term {
    int index;
    int batch;
    int head;
    int query;
    int key;
    Span queries;
    Span keys;
};

template <int Queries, int Keys>
struct BiasTerms {
    const BiasParams& params;
    int sum_batch; // among those of all parts
    int batch;     // of dbias: 0 along an axis that is summed
    int head;
    int query;
    int key;
    Range terms;

    CW_DEVICE BiasTerms(const BiasParams& given, int64_t block) : params(given) {
        const Backward& problem = params.problem;
        const auto index = static_cast<uint32_t>(block);
        const uint32_t row = index / params.parts.key_tiles;
        const uint32_t matrix = row / params.parts.query_tiles;
        sum_batch = static_cast<int>(matrix / problem.bias_heads);
        batch = sum_batch % problem.bias_batches;
        head = static_cast<int>(matrix % problem.bias_heads);
        query = static_cast<int>(row % params.parts.query_tiles) * Queries;
        key = static_cast<int>(index % params.parts.key_tiles) * Keys;
        terms = Range{0, params.parts.terms}.share(sum_batch / problem.bias_batches, params.parts.count);
    }

    [[nodiscard]] CW_DEVICE Term first() const { return visible_from(terms.begin); }
    [[nodiscard]] CW_DEVICE Term after(const Term& term) const { return visible_from(term.index + 1); }
    [[nodiscard]] CW_DEVICE bool has(const Term& term) const { return term.index < terms.end; }

    [[nodiscard]] CW_DEVICE int64_t statistic(const Term& term) const {
        return params.statistics.index(params.problem.in.queries, term.queries, term.batch, term.head) + term.query;
    }

    template <class Fragment, class Sums, int Count>
    CW_DEVICE void write(FragmentStaging<Fragment>& staging, const Sums (&total)[Count], int wave) const {
        const Matrix sums = params.parts.sums.of(sum_batch, head).from(query, key);
        if (params.parts.sums_keys) return staging.write_row_totals(total, sums.from(wave * fragment_size));
        if (params.parts.sums_queries) return staging.write_column_totals(total, sums.from(wave));
        staging.write(total, 1.0F, sums.from(wave * fragment_size));
    }

  private:
    // Terms that do not see the tile are skipped.
    [[nodiscard]] CW_DEVICE Term visible_from(int index) const {
        const Inputs& in = params.problem.in;
        CW_NO_UNROLL
        for (; index < terms.end; ++index) {
            Term term{index, batch, head, query, key, {}, {}};
            int pair = index;
            if (params.parts.summed_tiles != 1) {
                pair = index / params.parts.summed_tiles;
                const int tile = index % params.parts.summed_tiles;
                term.query += tile / params.parts.summed_key_tiles * Queries;
                term.key += tile % params.parts.summed_key_tiles * Keys;
            }
            const int batches_on = params.problem.bias_heads == 1 ? pair / in.heads : pair;
            if (params.problem.bias_heads == 1) term.head = pair - batches_on * in.heads;
            term.batch += batches_on;
            term.queries = in.queries.of(term.batch);
            term.keys = in.keys.of(term.batch);
            if (Band::of<false>(in, term.queries, term.keys).shows_any(term.query, Queries, term.key, Keys))
                return term;
        }
        return {terms.end, 0, 0, 0, 0, {}, {}};
    }
};

} // namespace cw::attention
