// Adds up the results of several launches' blocks, each of which has taken a query through some of its keys.
#include "ops/attention/deal.hpp"
#include "ops/attention/softmax.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/rows/row_team.hpp"

namespace cw::attention {

// One query of one head, and where its partial results are.
struct CombinedRow {
    int parts = 0; // none if there is no such query
    int batch;
    int head;
    int query; // among the rows of O
    int slot_head;
    int slot_row;
};

// The rows of a launch whose splits each wrote as if they were more batches.
struct SplitRows {
    Splits slots;
    int slot_step;
    int first_slot;

    CW_DEVICE CombinedRow locate(const Inputs& in, uint32_t index) {
        const auto row = static_cast<int>(index % in.queries.longest);
        const auto pair = static_cast<int>(index / in.queries.longest);
        const int batch = first_slot = pair / in.heads, head = pair % in.heads;
        const Span queries = batch < in.batches ? in.queries.of(batch) : Span{};
        return {row < queries.room ? slots.count : 0, batch, head, queries.first + row, head, row};
    }
    [[nodiscard]] CW_DEVICE int slot(int part) const { return first_slot + part * slot_step; }
};

// Those of a Deal's records.
struct CutRows {
    Splits slots;
    Deal deal;
    CutRound cut;

    CW_DEVICE CombinedRow locate(const Inputs& in, uint32_t index) {
        const auto row = static_cast<int>(index % slots.o.first.rows);
        const uint32_t tile = index / slots.o.first.rows;
        const auto record = static_cast<int>(tile / deal.lanes), lane = static_cast<int>(tile % deal.lanes);
        cut = record < deal.record_count ? load<CutRound>(deal.records + record) : CutRound{};
        if (cut.parts < 2) return {};
        const Span queries = in.queries.of(cut.batch);
        const auto [query, head] =
            deal.group.divide(deal.first_line(cut.round, deal.rounds_of(queries.room), lane) + row);
        return {query < queries.room ? cut.parts : 0,
                cut.batch,
                deal.key_head_of(lane) * in.group + head,
                queries.first + query,
                lane,
                row};
    }
    [[nodiscard]] CW_DEVICE int slot(int part) const { return cut.slot(part); }
};

// A team of threads takes `Length` elements of O.
template <class Rows, int Length>
struct Combine : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int together = 8; // parts that a thread has in flight
    using Values = Vector<float, Length>;

    struct Params {
        Forward problem;
        Rows rows;
        uint32_t runs;  // of a row; at least one, for the log-sum-exp
        int team_shift; // log2 of the threads that share a run's parts
    };

    struct Run {
        Partial elements[Length];

        CW_DEVICE void add(float top, float total, const Values& sums) {
            CW_UNROLL
            for (int index = 0; index < Length; ++index) elements[index].add({top, total, sums[index]});
            CW_UNROLL
            for (Partial& element : elements) element = {elements[0].top, elements[0].total, element.sum};
        }
    };

    struct SharedStorage {
        float statistics[threads][2];
        Values sums[threads];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const auto& [in, o, lse, most_queries] = params.problem;
        const int teams = threads >> params.team_shift, member = thread_index() / teams;
        const auto item = static_cast<uint32_t>(block * teams + thread_index() % teams);
        const auto column = static_cast<int>(item % params.runs) * Length;
        const bool has_column = column < o.first.columns;
        Rows rows = params.rows;
        const CombinedRow row = rows.locate(in, item / params.runs);

        Run all;
        CW_UNROLL
        for (Partial& element : all.elements) element = {-INFINITY, 0, 0};
        CW_NO_UNROLL
        for (int first = member * together; first < row.parts; first += together << params.team_shift) {
            Vector<float, 2> statistics[together];
            Values values[together] = {};
            CW_UNROLL
            for (int next = 0; next < together; ++next) {
                const int slot = rows.slot(smaller(first + next, row.parts - 1));
                statistics[next] =
                    load_constant<Vector<float, 2>>(rows.slots.lse.of(slot, row.slot_head).at(row.slot_row, 0));
                if (has_column)
                    values[next] = load_constant<Values>(rows.slots.o.of(slot, row.slot_head).at(row.slot_row, column));
            }
            CW_UNROLL
            for (int next = 0; next < together; ++next) {
                CW_UNROLL
                for (float& value : values[next].values) value *= statistics[next][1];
                if (first + next < row.parts) all.add(statistics[next][0], statistics[next][1], values[next]);
            }
        }
        shared.statistics[thread_index()][0] = all.elements[0].top;
        shared.statistics[thread_index()][1] = all.elements[0].total;
        CW_UNROLL
        for (int index = 0; index < Length; ++index) shared.sums[thread_index()][index] = all.elements[index].sum;
        shared_sync();
        if (member != 0 || row.parts == 0) return;
        CW_NO_UNROLL
        for (int other = thread_index() + teams; other < threads; other += teams)
            all.add(shared.statistics[other][0], shared.statistics[other][1], shared.sums[other]);
        if (in.sinks.present()) all.add(load_constant<float>(in.sinks.of(0, row.head).at(row.query, 0)), 1, {});

        Values results;
        CW_UNROLL
        for (int index = 0; index < Length; ++index) results[index] = all.elements[index].normalised();
        if (has_column) o.of(row.batch, row.head).floats_at(row.query, column).write(results);
        if (column == 0 && lse.present())
            store(lse.of(row.batch, row.head).at(row.query, 0), all.elements[0].log_sum_exp());
    }
};

namespace {

template <class Rows>
void combine(const Queue& queue, const Forward& problem, const Rows& rows, int64_t count, int likely_parts) {
    const auto with_length = [&]<int Length>() {
        using Kernel = Combine<Rows, Length>;
        const auto runs = static_cast<uint32_t>(larger(problem.o.first.columns / Length, 1));
        const int team_shift = team_shift_for(divide_up(likely_parts, Kernel::together), 16);
        launch<Kernel>(queue, {divide_up(count * runs, Kernel::threads >> team_shift)},
                       {problem, rows, runs, team_shift});
    };
    problem.o.first.has_chunks ? with_length.template operator()<4>() : with_length.template operator()<1>();
}

} // namespace

void combine_splits(const Queue& queue, const Forward& problem, const Splits& splits) {
    const Inputs& in = problem.in;
    if (!splits.exist()) return;
    combine(queue, problem, SplitRows{splits, in.batches}, int64_t{in.batches} * in.heads * in.queries.longest,
            splits.count);
}

void combine_cut_rounds(const Queue& queue, const Forward& problem, const Deal& deal) {
    if (deal.record_count == 0) return;
    combine(queue, problem, CutRows{deal.slots, deal},
            int64_t{deal.record_count} * deal.lanes * deal.slots.o.first.rows, deal.likely_parts);
}

} // namespace cw::attention
