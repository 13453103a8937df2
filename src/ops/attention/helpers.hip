// The launches around every instance's own. They only move memory, so one copy serves all chips and types.
#include <cmath>

#include "ops/attention/plan.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/floats.hpp"
#include "tile/wave.hpp"

namespace cw::attention {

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
        const AnyFloats run = matrix.floats_at(0, column);
        if (matrix.has_chunks) return run.read<8>();
        return run.gather<8>(matrix.column_bytes / float_bytes(matrix.dtype), matrix.columns - column);
    }
};

// A block a head. A sink's gradient is minus the sum of its probability times each query's delta.
struct SumSinkGradients : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 512;

    struct Params {
        Backward problem;
        Statistics statistics;
        float unit;
    };

    struct SharedStorage {
        float sums[threads];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Inputs& in = params.problem.in;
        const Statistics& statistics = params.statistics;
        const auto head = static_cast<int>(block);
        const auto sink = load_constant<float>(in.sinks.of(0, head).data);
        float sum = 0;
        CW_NO_UNROLL
        for (int batch = 0; batch < in.batches; ++batch) {
            const Span queries = in.queries.of(batch);
            const int64_t first = statistics.index(in.queries, queries, batch, head);
            for (int64_t index = first + thread_index(); index < first + queries.length; index += threads) {
                const float score = fmaf(-statistics.origin[index], params.unit, sink);
                const float probability = fast_exp2(fminf(fmaf(score, log2_e, -statistics.lse[index]), 0));
                sum -= probability == 0 ? 0 : probability * statistics.delta[index];
            }
        }
        CW_NO_UNROLL
        for (int count = threads; count > 1; count /= 2) {
            shared.sums[thread_index()] = sum;
            shared_sync();
            if (thread_index() < count / 2) sum += shared.sums[thread_index() + count / 2];
            shared_sync();
        }
        if (thread_index() == 0) store(params.problem.dsinks.of(0, head).data, sum);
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

void sum_sink_gradients(const Queue& queue, const Backward& problem, const Statistics& statistics, float unit) {
    if (problem.dsinks.present()) launch<SumSinkGradients>(queue, {problem.in.heads}, {problem, statistics, unit});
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
