// The launches around every instance's own. They only move memory, so one copy serves all chips and types.
#include <cmath>

#include "ops/attention/plan.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/floats.hpp"
#include "tile/wave.hpp"

namespace cw::attention {

// A thread an element of O.
struct CombineSplits : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;

    struct Params {
        Forward problem;
        Splits splits;
        int columns; // at least one, for the log-sum-exp
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const auto& [in, o, lse] = params.problem;
        const auto element = static_cast<uint32_t>(block * threads + thread_index());
        const auto column = static_cast<int>(element % params.columns);
        const auto row = static_cast<int>(element / params.columns % in.queries.longest);
        const auto pair = static_cast<int>(element / params.columns / in.queries.longest);
        const int batch = pair / in.heads;
        const int head = pair % in.heads;
        if (batch >= in.batches) return;
        const Span queries = in.queries.of(batch);
        if (row >= queries.room) return;

        const auto part = [&](const View& view, int split, int at) CW_INLINE_LAMBDA {
            return load_constant<float>(view.of(split * in.batches + batch, head).at(row, at));
        };
        float top = -INFINITY;
        for (int split = 0; split < params.splits.count; ++split) top = fmaxf(top, part(params.splits.lse, split, 0));
        if (top == -INFINITY) top = 0;

        const bool has_column = column < o.first.columns;
        float total = 0;
        float sum = 0;
        for (int split = 0; split < params.splits.count; ++split) {
            const float weight =
                fast_exp2((part(params.splits.lse, split, 0) - top) * log2_e) * part(params.splits.lse, split, 1);
            total += weight;
            sum += weight * (has_column ? part(params.splits.o, split, column) : 0);
        }
        if (has_column) {
            const AnyFloats result{o.of(batch, head).at(queries.first + row, column), o.first.dtype};
            result.write<1>({total == 0 ? 0 : sum * fast_reciprocal(total)});
        }
        if (column == 0 && lse.present()) {
            store(lse.of(batch, head).at(queries.first + row, 0), top + fast_log2(total) * ln_2);
        }
    }
};

// Eight lanes a query. They lie within one wave of either size.
struct GatherStatistics : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int lanes = 8;
    static constexpr int rows = threads / lanes;

    struct Params {
        Backward problem;
        Statistics statistics;
        uint32_t tiles;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Backward& problem = params.problem;
        count_clamped(problem.in, block * threads + thread_index(), problem.in.batches);
        const auto pair = static_cast<int>(static_cast<uint32_t>(block) / params.tiles);
        const int batch = pair / problem.in.heads;
        const int head = pair % problem.in.heads;
        const Span queries = problem.in.queries.of(batch);
        const int row = static_cast<int>(static_cast<uint32_t>(block) % params.tiles) * rows + thread_index() / lanes;
        if (row >= round_up(queries.room, Statistics::padding)) return;

        float delta = 0;
        float lse = -INFINITY;
        if (row < queries.length) {
            const Matrix o = problem.o.of(batch, head).from(queries.first + row);
            const Matrix d_o = problem.d_o.of(batch, head).from(queries.first + row);
            lse = load<float>(problem.lse.of(batch, head).at(queries.first + row, 0));
            for (int column = thread_index() % lanes * 8; column < o.columns; column += lanes * 8) {
                const Vector<float, 8> first = read_run(o, column);
                const Vector<float, 8> second = read_run(d_o, column);
                CW_UNROLL
                for (int next = 0; next < 8; ++next)
                    delta += column + next < o.columns ? first[next] * second[next] : 0;
            }
        }
        delta = lane_sum<lanes>(delta);
        if (thread_index() % lanes != 0) return;
        const int64_t index = params.statistics.index(problem.in.queries, queries, batch, head) + row;
        if (problem.d_lse.present() && lse != -INFINITY)
            delta -= load<float>(problem.d_lse.of(batch, head).at(queries.first + row, 0));
        params.statistics.origin[index] = 0;
        params.statistics.lse[index] = Statistics::marked(lse == -INFINITY ? INFINITY : lse * log2_e, false);
        params.statistics.delta[index] = delta;
    }

  private:
    static CW_DEVICE Vector<float, 8> read_run(const Matrix& matrix, int column) {
        const AnyFloats run{matrix.at(0, column), matrix.dtype == CW_F16 ? CW_F16 : CW_BF16};
        return matrix.has_chunks ? run.read<8>() : run.gather<8>(matrix.column_bytes / 2, matrix.columns - column);
    }
};

// A thread an element of dbias.
struct SumBiasParts : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;

    struct Params {
        View dbias;
        BiasParts parts;
        int batches;
        int heads;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Matrix& shape = params.dbias.first;
        const int64_t element = block * threads + thread_index();
        const auto column = static_cast<int>(element % shape.columns);
        const auto row = static_cast<int>(element / shape.columns % shape.rows);
        const auto pair = static_cast<int>(element / shape.columns / shape.rows);
        const int batch = pair / params.heads;
        const int head = pair % params.heads;
        if (batch >= params.batches) return;

        float sum = 0;
        for (int part = 0; part < params.parts.count; ++part) {
            const Matrix sums = params.parts.sums.of(part * params.batches + batch, head);
            const int rows = params.parts.sums_queries ? sums.rows : 1;
            for (int next = 0; next < rows; ++next) sum += load_constant<float>(sums.at(row + next, column));
        }
        AnyFloats{params.dbias.of(batch, head).at(row, column), shape.dtype}.write<1>({sum});
    }
};

void combine_splits(const Queue& queue, const Forward& problem, const Splits& splits) {
    if (splits.count == 1) return;
    const int columns = larger(problem.o.first.columns, 1);
    const int64_t elements = int64_t{problem.in.batches} * problem.in.heads * problem.in.queries.longest * columns;
    launch<CombineSplits>(queue, {divide_up(elements, CombineSplits::threads)}, {problem, splits, columns});
}

void gather_statistics(const Queue& queue, const Backward& problem, const Statistics& statistics) {
    const uint32_t tiles = round_up(problem.in.queries.longest, Statistics::padding) / GatherStatistics::rows;
    launch<GatherStatistics>(queue, {int64_t{problem.in.batches} * problem.in.heads * tiles},
                             {problem, statistics, tiles});
}

void sum_bias_parts(const Queue& queue, const Backward& problem, const BiasParts& parts) {
    if (parts.are_final()) return;
    const Matrix& shape = problem.dbias.first;
    const int64_t elements = int64_t{problem.bias_batches} * problem.bias_heads * shape.rows * shape.columns;
    launch<SumBiasParts>(queue, {divide_up(elements, SumBiasParts::threads)},
                         {problem.dbias, parts, problem.bias_batches, problem.bias_heads});
}

} // namespace cw::attention
