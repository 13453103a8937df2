// Between sparse formats: a Preparation does the ordering, and the kernels here write the result.
#include "ops/sparse/costs.hpp"
#include "ops/sparse/preparation.hpp"
#include "ops/sparse/preparation_kernels.hpp"

namespace cw::sparse {

// The entries whose rows are in range.
struct KeptRange {
    int64_t first;
    int64_t count;
};

struct FindKeptRange : ItemKernel {
    static constexpr int threads = 64;
    struct Params {
        Matrix a;
        KeptRange* range;
        int64_t* count;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t /*block*/) {
        if (thread_index() != 0) return;
        const int64_t first = find_row(params.a, 0);
        const int64_t count = larger<int64_t>(find_row(params.a, params.a.row_count) - first, 0);
        *params.range = {first, count};
        if (params.count != nullptr) *params.count = count;
    }
};

struct WriteEntries : ItemKernel {
    struct Params {
        Prepared source;
        const KeptRange* range;
        Result result;
        Indices positions;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Matrix& a = params.source.matrix;
        const Matrix& b = params.result.b;
        const int64_t index = item_of(block);
        if (index >= b.entries) return;
        count_if_bad_in_order(a, index);
        int64_t position = -1;
        if (index < params.range->count) {
            const int64_t entry = params.range->first + index;
            const int64_t column = a.columns.at(entry);
            position = params.source.positions.data != nullptr ? params.source.positions.at(entry) : entry;
            if (!b.compressed) b.rows.set(index, a.rows.at(entry));
            b.columns.set(index, in_range(column, a.column_count) ? column : a.column_count);
            copy_value(b.values, index, a.values, entry);
        } else {
            write_padding(params.result, index);
        }
        if (params.positions.data != nullptr) params.positions.set(index, position);
    }
};

namespace {

struct ConversionRow {
    using Arch = AnyChip;

    struct Plan {
        WorkspaceLayout layout;
        Preparation preparation;
        size_t range;

        explicit Plan(const Conversion& problem)
            : preparation(problem.a, problem.transposed,
                          problem.sorts_columns ? Form::sorted_coordinates : Form::ordered_coordinates, layout),
              range(layout.add(sizeof(KeptRange))) {}
    };

    static Offer assess(const Device& device, const Conversion& problem) {
        const Plan plan(problem);
        const double bytes = problem.a.bytes() + problem.result.b.bytes();
        return Offer::accept(plan.preparation.cost(device) + 3 * launch_cost + memory_time(device, bytes),
                             plan.layout.bytes());
    }

    static void launch(const Queue& queue, const Conversion& problem, void* workspace) {
        const Plan plan(problem);
        const Prepared source = plan.preparation.run(queue, workspace);
        const Matrix& b = problem.result.b;
        auto* const range = workspace_part<KeptRange>(workspace, plan.range);
        cw::launch<FindKeptRange>(queue, {1}, {source.matrix, range, problem.result.count});
        if (b.compressed) write_offsets(queue, source.matrix.without_counter(), &range->first, b.rows);
        cw::launch<WriteEntries>(queue, ItemKernel::grid_for(b.entries),
                                 {source, range, problem.result, problem.positions});
    }
};

} // namespace

void add_conversion_instances(Table<Conversion>& table) { table.add<ConversionRow>("general"); }

} // namespace cw::sparse
