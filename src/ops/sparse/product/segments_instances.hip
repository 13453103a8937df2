#include "ops/sparse/product/segments_kernels.hpp"

namespace cw::sparse {

template <int WaveSize, class T, int Steps, int Rounds, int ResidentBlocks>
struct SegmentsMethod {
    using Arch = Wave<WaveSize>;
    using Kernel = SegmentsKernel<WaveSize, T, Steps, Rounds, ResidentBlocks>;
    static constexpr Form form = Form::rows;

    struct Plan {
        int64_t stretches;
        WorkspaceLayout layout;
        size_t open_rows;
        size_t open_sums;

        explicit Plan(const Matrix& a)
            : stretches(divide_up(a.entries, Kernel::stretch)), open_rows(layout.add(stretches * sizeof(int32_t))),
              open_sums(layout.add(stretches * sizeof(T))) {}
    };

    static Offer assess(const Device& device, const Product& product, const Matrix& a) {
        if (a.compressed) return Offer::refuse("it needs COO, or a transpose");
        if (const char* reason = fixed_types_refusal<T>(product, a)) return Offer::refuse(reason);
        if ((product.b.rows > 1 && product.b.row_stride != 1) || product.c.row_stride > 1) {
            return Offer::refuse("it needs contiguous vectors");
        }
        const double time = 0.9 * time_by_columns(device, product) + memory_time(device, product.c.bytes());
        return Offer::accept(3 * launch_cost + time, Plan(a).layout.bytes());
    }

    static void launch(const Queue& queue, const Product& product, const Matrix& a, void* workspace) {
        using Finish = FinishStretches<WaveSize, T, Kernel::stretch>;
        const Plan plan(a);
        const StretchParams<T> params{Operands<T>::of(product, a), plan.stretches,
                                      workspace_part<int32_t>(workspace, plan.open_rows),
                                      workspace_part<T>(workspace, plan.open_sums)};
        scale(queue, product.c, product.beta);
        const Grid grid{divide_up(plan.stretches, Kernel::waves)};
        using WideKernel = SegmentsKernel<WaveSize, T, Steps, Rounds, ResidentBlocks * 3 / 4, int64_t>;
        a.columns.is_wide() ? cw::launch<WideKernel>(queue, grid, params) : cw::launch<Kernel>(queue, grid, params);
        cw::launch<Finish>(queue, {divide_up(plan.stretches, Finish::threads)}, params);
    }
};

template <int WaveSize>
void add_segments_for(Table<Product>& table) {
    table.add<ProductRow<SegmentsMethod<WaveSize, float, 8, 2, 8>>>("segments_f32");
    table.add<ProductRow<SegmentsMethod<WaveSize, double, 4, 4, 8>>>("segments_f64");
}

void add_segments_instances(Table<Product>& table) {
    add_segments_for<32>(table);
    add_segments_for<64>(table);
}

} // namespace cw::sparse
