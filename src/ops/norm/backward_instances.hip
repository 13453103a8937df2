#include "dispatch/workspace.hpp"
#include "ops/norm/backward_kernel.hpp"
#include "ops/norm/plan.hpp"
#include "ops/norm/row_sums_kernel.hpp"
#include "tile/rows/column_sums.hpp"

namespace cw::norm {

namespace {

void sum_parts(const Queue& queue, const Backward& problem, const float* partials, int64_t parts) {
    ColumnSums<Backward, 2>::enqueue(queue, {partials, parts, problem.columns(), {problem.dweight, problem.dbias}});
}

// An instance that holds whole groups reads its inputs once. The others take any width, and find the rows' sums first.
template <class Form, int Threads, int ResidentBlocks, int Count, int Ahead, bool HoldsGroup = true>
struct Walk {
    struct Plan {
        Slicing slicing;
        Slicing of_sums;
        int64_t row_blocks;
        WorkspaceLayout workspace;
        size_t partials_offset = 0;
        size_t sums_offset = 0;

        Plan(const Device& device, const Backward& problem)
            : slicing(slicing_of(problem, Threads, Count * Form::length, problem.width)),
              of_sums(slicing_of(problem, Threads, Count * Form::length, slices_to_fill(device, problem))) {
            // No more blocks than run at once: each costs a partial sum a column.
            const int64_t room = int64_t{ResidentBlocks} * device.compute_units / (problem.groups * slicing.slices);
            row_blocks = smaller(larger<int64_t>(room, 1), norm::row_blocks(problem, Threads, slicing.team_shift));
            if (problem.sums_columns()) {
                partials_offset = workspace.add(row_blocks * 2 * problem.columns() * sizeof(float));
            }
            if (!HoldsGroup) {
                sums_offset = workspace.add(problem.rows * problem.groups * of_sums.slices * sizeof(RowSums));
            }
        }
    };

    template <class Chips>
    struct Row {
        using Kernel = BackwardKernel<Chips, Form, Threads, ResidentBlocks, Count, Ahead, HoldsGroup>;
        using Arch = typename Kernel::Arch;

        static Offer assess(const Device& device, const Backward& problem) {
            if (const char* refusal = refusal_of<Form>(problem)) return Offer::refuse(refusal);
            constexpr int capacity = Threads * Count * Form::length;
            if (HoldsGroup && problem.width > capacity) return Offer::refuse("a row does not fit in its registers");
            const double cost = HoldsGroup ? held_cost<Form>(device, problem, capacity)
                                           : 2 * launch_cost + streamed_slowdown<Form> * memory_cost(device, problem);
            return Offer::accept(cost, Plan(device, problem).workspace.bytes());
        }

        static void launch(const Queue& queue, const Backward& problem, void* workspace) {
            const Plan plan(queue.device, problem);
            auto* const partials = workspace_part<float>(workspace, plan.partials_offset);
            auto* const sums = workspace_part<RowSums>(workspace, plan.sums_offset);
            if constexpr (!HoldsGroup) {
                const int64_t blocks = row_blocks(problem, Threads, plan.of_sums.team_shift) * problem.groups;
                cw::launch<RowSumsKernel<Arch::wave_size, Form, Threads, Count>>(queue, {blocks * plan.of_sums.slices},
                                                                                 {problem, plan.of_sums, sums});
            }
            cw::launch<Kernel>(queue, {plan.row_blocks * problem.groups * plan.slicing.slices},
                               {problem, plan.slicing, plan.row_blocks, 1 / static_cast<float>(problem.width), partials,
                                sums, plan.of_sums.slices});
            if (!problem.sums_columns()) return;
            sum_parts(queue, problem, partials, plan.row_blocks);
        }
    };
};

template <class Rows>
void add(Table<Backward>& table, const std::string& name) {
    table.add<typename Rows::template Row<Wave<32>>>(name);
    table.add<typename Rows::template Row<Wave<64>>>(name);
}

template <class T, int Threads, int ResidentBlocks>
void add_plain(Table<Backward>& table) {
    const std::string name = cw_dtype_name(TypedRuns<T>::dtype) + ("_" + std::to_string(16 * Threads));
    using Ahead = Walk<Plain<T>, Threads, ResidentBlocks, 2, 1>;
    using InTurn = Walk<Plain<T>, Threads, ResidentBlocks, 2, 0>;
    table.add<typename Ahead::template Row<Wave<64>>>(name);
    table.add<typename Ahead::template Row<Wave<32, feature::roomy_registers>>>(name);
    table.add<typename InTurn::template Row<Wave<32, feature::tight_registers>>>(name);
}

} // namespace

void add_backward_instances(Table<Backward>& table) {
    add_plain<BFloat16, 256, 2>(table);
    add_plain<BFloat16, 512, 1>(table);
    add_plain<Half, 256, 2>(table);
    add_plain<Half, 512, 1>(table);
    add<Walk<WithF32Residual<BFloat16>, 512, 1, 2, 1>>(table, "bf16_f32_4096");
    add<Walk<WithF32Residual<BFloat16>, 512, 1, 4, 0>>(table, "bf16_f32_8192");
    add<Walk<Fused<TypedRuns<BFloat16>>, 512, 1, 1, 1>>(table, "bf16_fused_4096");
    add<Walk<Fused<TypedRuns<BFloat16>>, 512, 1, 2, 0>>(table, "bf16_fused_8192");
    add<Walk<Fused<AlignedRuns<4>>, 512, 1, 4, 0>>(table, "fused_8192");
    add<Walk<Unaligned<BFloat16>, 512, 1, 8, 1>>(table, "bf16_odd_4096");
    add<Walk<Unaligned<Half>, 512, 1, 8, 1>>(table, "f16_odd_4096");
    add<Walk<Fused<ElementRuns>, 512, 1, 8, 0>>(table, "general_4096");
    add<Walk<Plain<BFloat16>, 256, 2, 2, 0, false>>(table, "bf16_long");
    add<Walk<Fused<AlignedRuns<4>>, 256, 2, 2, 0, false>>(table, "long");
    add<Walk<Fused<ElementRuns>, 256, 2, 4, 0, false>>(table, "general");
}

} // namespace cw::norm
