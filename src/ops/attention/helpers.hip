// The launches around every instance's own. They only move memory, so one copy serves all chips and types.
#include <cmath>

#include "ops/attention/plan.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/floats.hpp"
#include "tile/rows/row_team.hpp"
#include "tile/wave.hpp"

namespace cw::attention {

// A thread an element of O.
struct CombineSplits : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int together = 8; // splits that a thread has in flight

    struct Params {
        Forward problem;
        Splits splits;
        int columns;    // at least one, for the log-sum-exp
        int team_shift; // log2 of the threads that share an element's splits
    };

    // Of some splits, relative to their top score.
    struct Partial {
        float top, total, sum;

        [[nodiscard]] CW_DEVICE float origin() const { return top == -INFINITY ? 0 : top; }
        CW_DEVICE void add(const Partial& other) {
            const float before = top;
            top = fmaxf(top, other.top);
            const float ours = fast_exp2((before - origin()) * log2_e),
                        theirs = fast_exp2((other.top - origin()) * log2_e);
            total = total * ours + other.total * theirs;
            sum = sum * ours + other.sum * theirs;
        }
    };

    struct SharedStorage {
        Partial partials[threads];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const auto& [in, o, lse] = params.problem;
        const int elements = threads >> params.team_shift, member = thread_index() / elements;
        const auto element = static_cast<uint32_t>(block * elements + thread_index() % elements);
        const auto column = static_cast<int>(element % params.columns);
        const auto row = static_cast<int>(element / params.columns % in.queries.longest);
        const auto pair = static_cast<int>(element / params.columns / in.queries.longest);
        const int batch = pair / in.heads;
        const int head = pair % in.heads;
        const Span queries = batch < in.batches ? in.queries.of(batch) : Span{};
        const bool has_column = column < o.first.columns;

        Partial all{-INFINITY, 0, 0};
        CW_NO_UNROLL
        for (int first = member * together; first < params.splits.count && row < queries.room;
             first += together << params.team_shift) {
            Partial parts[together];
            CW_UNROLL
            for (int next = 0; next < together; ++next) {
                const int split = smaller(first + next, params.splits.count - 1) * in.batches + batch;
                const auto statistics = load_constant<Vector<float, 2>>(params.splits.lse.of(split, head).at(row, 0));
                parts[next] = {statistics[0], statistics[1],
                               has_column ? load_constant<float>(params.splits.o.of(split, head).at(row, column)) : 0};
            }
            CW_UNROLL
            for (int next = 0; next < together; ++next) {
                if (first + next < params.splits.count)
                    all.add({parts[next].top, parts[next].total, parts[next].total * parts[next].sum});
            }
        }
        shared.partials[thread_index()] = all;
        shared_sync();
        if (member != 0 || row >= queries.room) return;
        CW_NO_UNROLL
        for (int other = thread_index() + elements; other < threads; other += elements) all.add(shared.partials[other]);

        const float top = all.origin(), total = all.total, sum = all.sum;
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
        admit_next_launch();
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

// A thread a run of four elements of dK or dV.
struct SumGroupParts : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;

    struct Params {
        View sums[2];
        View parts[2];
        Spans keys;
        int key_heads;
        int group_parts;
        int key_runs;   // of a row of dK
        int runs;       // of the rows of both
        int64_t blocks; // of a head
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const int64_t pair = block / params.blocks, item = (block - pair * params.blocks) * threads + thread_index();
        const auto batch = static_cast<int>(pair / params.key_heads), head = static_cast<int>(pair % params.key_heads);
        const auto row = static_cast<int>(item / params.runs), run = static_cast<int>(item % params.runs);
        const Span keys = params.keys.of(batch);
        if (row >= keys.room) return;
        const auto sum_run = [&](const View& parts, const View& sums, int column) CW_INLINE_LAMBDA {
            const Matrix first = parts.of(batch, head * params.group_parts).from(keys.first + row, column);
            const Matrix result = sums.of(batch, head).from(keys.first + row, column);
            Vector<float, 4> sum{};
            for (int part = 0; part < params.group_parts; ++part) {
                char* const place = first.data + part * parts.head_bytes;
                const auto terms = first.has_chunks ? load_constant<Vector<float, 4>>(place)
                                                    : AnyFloats{place, CW_F32}.gather<4>(1, first.columns);
                CW_UNROLL
                for (int next = 0; next < 4; ++next) sum[next] += terms[next];
            }
            if (result.has_chunks) return result.floats_at(0).write(sum);
            result.floats_at(0).scatter(result.column_bytes / 2, result.columns, sum);
        };
        if (run < params.key_runs) return sum_run(params.parts[0], params.sums[0], 4 * run);
        sum_run(params.parts[1], params.sums[1], 4 * (run - params.key_runs));
    }
};

void sum_group_parts(const Queue& queue, const Backward& whole, const Backward& parts) {
    const Inputs& in = parts.in;
    const int key_runs = divide_up(whole.dk.first.columns, 4), runs = key_runs + divide_up(whole.dv.first.columns, 4);
    const int64_t blocks = divide_up(int64_t{in.keys.longest} * runs, SumGroupParts::threads);
    launch<SumGroupParts>(
        queue, {blocks * in.batches * in.key_heads},
        {{whole.dk, whole.dv}, {parts.dk, parts.dv}, in.keys, in.key_heads, in.group_parts, key_runs, runs, blocks});
}

void combine_splits(const Queue& queue, const Forward& problem, const Splits& splits) {
    if (!splits.exist()) return;
    const int columns = larger(problem.o.first.columns, 1);
    const int64_t elements = int64_t{problem.in.batches} * problem.in.heads * problem.in.queries.longest * columns;
    const int team_shift = team_shift_for(divide_up(splits.count, CombineSplits::together), 16);
    launch<CombineSplits>(queue, {divide_up(elements, CombineSplits::threads >> team_shift)},
                          {problem, splits, columns, team_shift});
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
