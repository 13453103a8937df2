#include "ops/sparse/conversion/window_kernel.hpp"
#include "ops/sparse/costs.hpp"
#include "ops/sparse/preparation.hpp"

namespace cw::sparse {

// For COO that is sorted by row and column: the first of each run of duplicates adds the run and writes it.
template <class T>
struct ScatterRuns : ItemKernel {
    struct Params {
        Matrix a;
        Dense dense;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Matrix& a = params.a;
        int64_t entry = item_of(block);
        if (entry >= a.entries) return;
        const int64_t row = a.rows.at(entry);
        const int64_t column = a.columns.at(entry);
        const auto is_duplicate = [&](int64_t other) CW_INLINE_LAMBDA {
            return in_range(other, a.entries) && a.columns.at(other) == column && a.rows.at(other) == row;
        };
        if (!in_range(row, a.row_count) || !in_range(column, a.column_count) || is_duplicate(entry - 1)) return;
        SumOf<T> sum{};
        do {
            sum += convert<SumOf<T>>(view_of<T>(a.values)[entry]);
        } while (is_duplicate(++entry));
        *element_of<T>(params.dense, 0, row, column) = convert<T>(sum);
    }
};

template <class Chip>
struct WindowRow {
    using Arch = Chip;

    struct Plan {
        WorkspaceLayout layout;
        Preparation preparation;
        size_t offsets;
        int64_t windows;

        explicit Plan(const ToDense& problem)
            : preparation(problem.a, false, Form::rows, layout),
              offsets(layout.add(problem.a.compressed ? 0 : (problem.a.row_count + 1) * sizeof(int64_t))),
              windows(divide_up(problem.a.column_count, window_sum_bytes<Arch> / std::max(problem.a.values.bytes, 4))) {
        }
    };

    static Offer assess(const Device& device, const ToDense& problem) {
        constexpr double bytes_a_block_is_worth = 4096;
        const Plan plan(problem);
        const Dense& dense = problem.dense;
        const auto windows = static_cast<double>(plan.windows);
        const double row_bytes = static_cast<double>(dense.columns) * bytes_moved(dense.dtype, dense.column_stride);
        const double written = static_cast<double>(dense.rows) * std::max(row_bytes, windows * bytes_a_block_is_worth);
        // Every window reads its whole row.
        const double time = overlapped(memory_time(device, written), cache_time(device, windows * problem.a.bytes()));
        return Offer::accept(plan.preparation.cost(device) + launch_cost + time, plan.layout.bytes());
    }

    static void launch(const Queue& queue, const ToDense& problem, void* workspace) {
        const Plan plan(problem);
        Matrix a = plan.preparation.run(queue, workspace).matrix;
        if (!a.compressed) {
            const Indices offsets{workspace_part(workspace, plan.offsets), CW_I64, 1, 0};
            write_offsets(queue, a, nullptr, offsets);
            a.rows = offsets;
            a.bad_count = nullptr;
        }
        with_value_type(a.values.dtype, [&]<class T>(T) {
            cw::launch<WindowKernel<Arch, T>>(queue, {a.row_count * plan.windows},
                                              {a, problem.dense, plan.windows, problem.dense.has_aligned_rows()});
        });
    }
};

namespace {

struct ScatterToDense {
    using Arch = AnyChip;

    static Offer assess(const Device& device, const ToDense& problem) {
        WorkspaceLayout layout;
        const Preparation preparation(problem.a, false, Form::sorted_coordinates, layout);
        const double bytes = problem.dense.bytes() + 64.0 * static_cast<double>(problem.a.entries);
        return Offer::accept(preparation.cost(device) + 2 * launch_cost + memory_time(device, bytes), layout.bytes());
    }

    static void launch(const Queue& queue, const ToDense& problem, void* workspace) {
        WorkspaceLayout layout;
        const Matrix a = Preparation(problem.a, false, Form::sorted_coordinates, layout).run(queue, workspace).matrix;
        scale(queue, problem.dense, {});
        with_value_type(a.values.dtype, [&]<class T>(T) {
            cw::launch<ScatterRuns<T>>(queue, ItemKernel::grid_for(a.entries), {a, problem.dense});
        });
    }
};

} // namespace

void add_to_dense_instances(Table<ToDense>& table) {
    table.add<WindowRow<AnyWave<large_shared_targets>>>("windows");
    table.add<WindowRow<AnyWave<small_shared_targets>>>("windows");
    table.add<ScatterToDense>("scatter");
}

} // namespace cw::sparse
