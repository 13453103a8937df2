#include "ops/moe/weight_gradient/kernels.hpp"

namespace cw::moe {
namespace {

template <int WaveSize>
void find_runs(const Queue& queue, const ExpertRuns& runs) {
    if constexpr (built_for<Wave<WaveSize>>) {
        if (queue.device.wave_size() == WaveSize) launch<FindExpertRuns<WaveSize>>(queue, {1}, runs);
    }
}

} // namespace

const char* plan(Planner<WeightGradientProblem::Arguments>& planner, const WeightGradientProblem& problem) {
    const SortedList& list = problem.list;
    const cw_dtype dtype = problem.rows.matrix.first.dtype;
    const int bytes = float_bytes(dtype);
    const OperandFormat format{dtype, 8 * bytes, Major::outer};
    if (const char* refusal = planner.choose_types(format, format)) return refusal;

    const int step_rows = planner.kernel().k;
    const int most_steps = round_up(list.capacity, list.tile_size.value) / step_rows + list.experts;
    const int64_t depth = int64_t{most_steps} * step_rows;
    const ExpertRuns runs{list,
                          step_rows,
                          most_steps,
                          planner.reserve<int>(list.experts),
                          planner.reserve<int>(list.experts),
                          planner.reserve<int>(list.experts + 1),
                          planner.reserve<int>(most_steps),
                          problem.bad};
    const auto copy_of = [&](const PairRows& rows) {
        const int64_t pitch = round_up(rows.columns, step_bytes / bytes);
        return CopyPairRows::Copy{rows, planner.reserve(depth * pitch * bytes), pitch};
    };
    const CopyPairRows::Params copying{
        runs, {copy_of(problem.rows), copy_of(problem.columns)}, depth / CopyPairRows::block_rows};
    const auto view_of = [&](const CopyPairRows::Copy& copy) {
        return MatrixView{
            copy.to, dtype, round_up(copy.from.columns, chunk_bytes / bytes), depth, 0, 1, copy.pitch, 1, Major::outer};
    };
    WeightGradientProblem::Arguments arguments{
        view_of(copying.copies[0]), view_of(copying.copies[1]), {}, problem.epilogue};

    const int64_t m = problem.rows.columns, n = problem.columns.columns;
    const int64_t usual_depth = int64_t{list.tokens} * list.top_k / list.experts + step_rows / 2;
    const double copied = static_cast<double>(usual_depth * list.experts) * static_cast<double>((m + n) * bytes);
    const double written = static_cast<double>(list.experts * m * n) * float_bytes(problem.epilogue.d.first.dtype);
    const ProductSize size{list.experts, m, n, std::min(usual_depth, depth), copied + written};
    if (const char* refusal = planner.deal_tiles(size, Split::none, arguments.schedule)) return refusal;
    arguments.schedule.first_steps = runs.first_steps;
    planner.add_cost(2 * launch_cost + planner.memory_time(2 * copied));

    if (const Queue* queue = planner.queue()) {
        find_runs<32>(*queue, runs);
        find_runs<64>(*queue, runs);
        launch<CopyPairRows>(*queue, {copying.blocks}, copying);
    }
    planner.multiply(arguments);
    return nullptr;
}

} // namespace cw::moe
