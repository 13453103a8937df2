#include "ops/sparse/costs.hpp"
#include "ops/sparse/order/kernels.hpp"
#include "ops/sparse/preparation.hpp"
#include "platform/host/runtime.hpp"

namespace cw::sparse {
namespace {

struct Reordering {
    WorkspaceLayout layout;
    size_t fingerprint, values, columns;

    explicit Reordering(const Matrix& a)
        : fingerprint(layout.add(sizeof(int64_t))), values(layout.add(a.entries * a.values.bytes)),
          columns(layout.add(a.padded ? a.entries * sizeof(int64_t) : 0)) {}
};

void take_fingerprint(const Queue& queue, const Matrix& a, bool transposed, int64_t* sum) {
    uint64_t seed = 1 + (a.compressed ? 2 : 0) + (transposed ? 4 : 0);
    for (const int64_t size : {a.row_count, a.column_count, a.entries}) seed = scrambled(seed) + size;
    platform::fill(queue, sum, 0, sizeof *sum);
    launch<Fingerprint>(queue, {divide_up(std::max(a.entries, Fingerprint::row_items(a)), Fingerprint::span)},
                        {a, scrambled(seed), sum});
}

struct OrderingRow {
    using Arch = AnyChip;

    struct Plan {
        WorkspaceLayout layout;
        size_t fingerprint;
        Preparation preparation;

        explicit Plan(const Ordering& problem)
            : fingerprint(layout.add(sizeof(int64_t))),
              preparation(whole(problem.a), problem.transposed, Form::ordered_coordinates, layout) {}

        static Matrix whole(Matrix a) {
            a.padded = a.ordered = false;
            return a.without_counter();
        }
    };

    static Offer assess(const Device& device, const Ordering& problem) {
        const Plan plan(problem);
        return Offer::accept(plan.preparation.cost(device) + 4 * launch_cost, plan.layout.bytes());
    }

    static void launch(const Queue& queue, const Ordering& problem, void* workspace) {
        const Plan plan(problem);
        auto* const fingerprint = workspace_part<int64_t>(workspace, plan.fingerprint);
        take_fingerprint(queue, problem.a, problem.transposed, fingerprint);
        const auto [sorted, positions] = plan.preparation.run(queue, workspace);
        const OrderParts order = OrderParts::of(problem.a, problem.transposed, problem.order);
        write_offsets(queue, sorted, nullptr, order.offsets);
        cw::launch<WriteOrder>(queue, ItemKernel::grid_for(sorted.entries), {sorted, positions, fingerprint, order});
    }
};

} // namespace

size_t reordering_bytes(const Matrix& a) { return Reordering(a).layout.bytes(); }

Matrix reordered(const Matrix& a, bool transposed, const Indices& order, void* workspace) {
    const Reordering parts(a);
    const OrderParts arrays = OrderParts::of(a, transposed, order);
    const auto part = [&](size_t offset) { return workspace != nullptr ? workspace_part(workspace, offset) : nullptr; };
    return {.compressed = true,
            .ordered = true,
            .row_count = OrderParts::rows_of(a, transposed),
            .column_count = OrderParts::rows_of(a, !transposed),
            .entries = a.entries,
            .batches = 1,
            .rows = arrays.offsets,
            .columns = a.padded ? Indices{part(parts.columns), order.dtype, 1} : arrays.columns,
            .values = {part(parts.values), a.values.dtype, a.values.bytes, 1}};
}

Matrix reorder(const Queue& queue, const Matrix& a, bool transposed, const Indices& order, void* workspace) {
    auto* const fingerprint = workspace_part<int64_t>(workspace, Reordering(a).fingerprint);
    const Matrix ordered = reordered(a, transposed, order, workspace);
    take_fingerprint(queue, a, transposed, fingerprint);
    launch<GatherValues>(queue, ItemKernel::grid_for(divide_up(a.entries, GatherValues::per_thread)),
                         {a, OrderParts::of(a, transposed, order), fingerprint, ordered});
    return ordered;
}

void add_ordering_instance(Table<Ordering>& table) { table.add<OrderingRow>("general"); }

} // namespace cw::sparse
