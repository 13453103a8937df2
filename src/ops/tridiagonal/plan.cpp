#include "ops/tridiagonal/plan.hpp"

#include <array>
#include <bit>

#include "dispatch/rates.hpp"
#include "dispatch/workspace.hpp"
#include "ops/tridiagonal/determinant.hpp"
#include "ops/tridiagonal/elimination.hpp"
#include "tile/arithmetic.hpp"

namespace cw::tridiagonal {
namespace {

constexpr int sector_bytes = 32;

// The least power of two that reaches `count`, as an exponent.
int bits_for(int64_t count) { return std::bit_width(static_cast<uint64_t>(std::max<int64_t>(count, 1) - 1)); }

int scalar_bytes(const Problem& problem) { return static_cast<int>(cw_dtype_size(problem.dtype)); }

std::array<View, 5> views_of(const Problem& problem) {
    return {problem.matrix.lower, problem.matrix.diagonal, problem.matrix.upper, problem.b, problem.x};
}

// With one column in each group.
Division divide(const Problem& problem, int64_t leaves, int threads, int least_tree_bits = 0) {
    Division division{problem.systems, problem.columns, std::max<int64_t>(problem.columns, 1), 0, 0, 0, false, false};
    division.height = std::min(bits_for(leaves), bits_for(threads) - least_tree_bits);
    division.tiles = std::max<int64_t>(1, divide_up(leaves, 1 << division.height));
    division.blocks_per_tile = divide_up(division.systems * division.groups, threads >> division.height);
    return division;
}

// Lanes follow x's densest axis. If that is not the rows, a block takes a sector's width of lines, or twice that where
// the system is too long for one tile anyway.
Division divide_rows(const Problem& problem, const Shape& shape) {
    const int64_t leaves = divide_up(problem.matrix.rows, shape.leaf_rows);
    const View& x = problem.x;
    const auto denser = [](int64_t stride, int64_t other) { return stride != 0 && (other == 0 || stride < other); };
    const bool systems_fastest = denser(x.system_stride, x.column_stride);
    const int64_t line_stride = systems_fastest ? x.system_stride : x.column_stride;
    if (!denser(line_stride, x.row_stride)) return divide(problem, leaves, shape.threads);

    const auto at_least = [&](int bytes) {
        const int64_t neighbours = systems_fastest ? problem.systems : problem.columns;
        const int64_t lines = std::min(neighbours, bytes / (line_stride * scalar_bytes(problem)));
        return divide(problem, leaves, shape.threads, bits_for(lines));
    };
    Division division = at_least(sector_bytes);
    if (division.tiles > 1) division = at_least(2 * sector_bytes);
    division.lanes_across = true;
    division.systems_fastest = systems_fastest;
    return division;
}

// Each group factors the matrix anew, so there are only as many as fill the chip.
void share_factors(Division& division, const Device& device, const Problem& problem, const Shape& shape) {
    const int trees = shape.threads >> division.height;
    const int64_t resident_trees = int64_t{device.compute_units} * shape.resident_blocks * trees;
    const int64_t tiles = division.systems * division.tiles;
    int64_t groups = std::max<int64_t>(1, resident_trees / tiles);
    // A last, partly filled round of blocks is only harmless among many.
    if (groups * tiles < resident_trees * 7 / 8 || groups * tiles > resident_trees) {
        groups = divide_up(6 * resident_trees, tiles);
    }
    if (division.lanes_across && !division.systems_fastest) {
        const int width = std::min(trees, 2 * sector_bytes / scalar_bytes(problem));
        groups = std::min(round_up(groups, width), problem.columns);
    } else {
        groups = std::min(groups, divide_up(problem.columns, shape.round_columns));
    }
    division.groups = groups;
    division.blocks_per_tile = divide_up(division.systems * groups, trees);
}

// Few enough blocks that a launch which finds nothing to examine is over at once.
Inspection plan_inspection(const Device& device, const Problem& problem) {
    constexpr int64_t lane_rows = 16;
    constexpr int64_t part_rows = 4 * lane_rows * Inspection::threads;
    const int64_t rows = problem.matrix.rows;
    const int64_t units = device.compute_units;
    const int64_t parts = std::min(4 * units / problem.systems, rows / part_rows);
    const int lane_bits = std::min(bits_for(Inspection::threads), bits_for(rows / lane_rows));
    const int64_t writers = std::min(units * Inspection::threads / problem.systems, rows * problem.columns / 64);
    return {lane_bits, parts > 1 ? parts : 0, std::max<int64_t>(1, writers >> lane_bits), 4 * units};
}

double estimate_cost(const Device& device, const Problem& problem, const Shape& shape, const Plan& plan) {
    constexpr double factor_instructions = 70; // a row
    constexpr double column_instructions = 20;
    const Division& division = plan.levels[0].division;
    const Rates rates = rates_of(device);
    const double passes = division.tiles > 1 ? 2 : 1;
    const double columns = static_cast<double>(problem.columns);
    // Each group reads the matrix; all but the first find it in the cache.
    const double matrix_reads = 1 + 0.3 * static_cast<double>(division.groups - 1);
    const double bytes = static_cast<double>(problem.systems * problem.matrix.rows) * scalar_bytes(problem) *
                         (passes * (3 * matrix_reads + columns) + columns);
    const double group_columns =
        shape.round_columns == 0 ? 1 : round_up(divide_up(problem.columns, division.groups), shape.round_columns);
    const double instructions = passes * static_cast<double>(divide_up(division.blocks(), device.compute_units)) *
                                shape.threads * shape.leaf_rows *
                                (factor_instructions + column_instructions * group_columns);
    const double instruction_rate = 5e5 / scalar_bytes(problem); // of one compute unit
    // Blocks that keep their factors are too few to hide the time that those take.
    const double exposed = shape.round_columns == 0 ? 0 : 0.3 * instructions / instruction_rate;
    return 2 * plan.level_count * launch_cost + exposed +
           overlapped(bytes / rates.memory_bytes, instructions / instruction_rate);
}

} // namespace

bool is_in_chunks(const Problem& problem) {
    return problem.matrix.rows * scalar_bytes(problem) % chunk_bytes == 0 &&
           std::ranges::all_of(views_of(problem), &View::in_chunks);
}

bool fits_windows(const Problem& problem, const Shape& shape, const Division& division) {
    const int64_t systems = std::min<int64_t>(problem.systems, shape.threads >> division.height);
    return std::ranges::all_of(views_of(problem), [&](const View& view) {
        const int64_t elements = (systems - 1) * view.system_stride + (division.groups - 1) * view.column_stride +
                                 shape.threads * shape.leaf_rows;
        return elements * scalar_bytes(problem) <= window_bytes;
    });
}

Plan make_plan(const Device& device, const Problem& problem, const Shape& first, int upper_threads) {
    Plan plan{};
    WorkspaceLayout workspace;
    Division division = divide_rows(problem, first);
    if (first.round_columns != 0) share_factors(division, device, problem, first);
    plan.inspection = plan_inspection(device, problem);

    with_scalar_type(problem.dtype, [&]<class T>(T) {
        for (; division.tiles > 1; division = divide(problem, division.tiles, upper_threads)) {
            const int64_t segments = problem.systems * division.tiles;
            plan.levels[plan.level_count++] = {division, workspace.add(segments * sizeof(Segment<T>)),
                                               workspace.add(segments * problem.columns * sizeof(Joints<T>))};
        }
        plan.levels[plan.level_count++] = {division, 0, 0};
        plan.least_pivots = workspace.add(problem.systems * sizeof(RealOf<T>));
        plan.transfers = workspace.add(problem.systems * plan.inspection.parts * sizeof(Transfer<T>));
    });
    plan.workspace_bytes = workspace.bytes();
    plan.cost = estimate_cost(device, problem, first, plan);
    return plan;
}

} // namespace cw::tridiagonal
