#include "ops/conv/plan.hpp"
#include "ops/conv/wgmma_product.hpp"

namespace cw::conv {
namespace {

// An axis of size 1 has no stride of its own, but the engine wants a valid one.
TensorMapAxis map_axis(int64_t size, int64_t stride_bytes, int box = 1) {
    return {size, size > 1 ? stride_bytes : chunk_bytes, box};
}

TensorMap map_of_x(const Problem& problem, const Plan& plan, int pixels) {
    const auto& [height, width] = plan.epilogue.geometry;
    const auto walk = [](const Axis& axis) {
        return Im2colAxis{-axis.pad_before, axis.pad_after - (axis.taps.value - 1) * axis.dilation.value, axis.stride};
    };
    const int bytes = problem.element_bytes;
    return make_im2col_map(plan.x.data, bytes,
                           {TensorMapAxis{int64_t{plan.channels} * problem.groups, 0, step_bytes / bytes},
                            map_axis(width.inputs, plan.x.column_stride * bytes),
                            map_axis(height.inputs, plan.x.row_stride * bytes),
                            map_axis(problem.images, plan.x.image_stride * bytes)},
                           {walk(width), walk(height)}, pixels);
}

TensorMap map_of_filter(const Problem& problem, const Plan& plan, int filters) {
    const int bytes = problem.element_bytes;
    return make_tensor_map(plan.filter.data, bytes,
                           {{plan.channels, 0, step_bytes / bytes},
                            map_axis(plan.epilogue.all_filters, plan.filter.outer_stride * bytes, filters),
                            map_axis(plan.epilogue.geometry.taps(), plan.channels * bytes)});
}

// y as the matrices of a dense product, one a group; with no chunks if its pixels are not evenly spaced.
Epilogue as_dense(const Problem& problem, const ConvEpilogue& epilogue) {
    const Images& y = epilogue.y;
    const auto& [height, width] = epilogue.geometry;
    const int64_t pixel_stride = joint_stride({{problem.images, y.image_stride},
                                               {height.outputs.value, y.row_stride},
                                               {width.outputs.value, y.column_stride}});
    const int64_t bias_stride = epilogue.float_bias_stride;
    OutputMatrix d = OutputMatrix::make({y.data, epilogue.dtype}, y.group_stride, pixel_stride, y.channel_stride);
    d.has_chunks = d.has_chunks && pixel_stride >= 0 && !epilogue.has_integer_sums;
    return {d,
            {},
            OutputMatrix::make(epilogue.float_bias, epilogue.filters * bias_stride, 0, bias_stride),
            epilogue.pixels,
            epilogue.filters,
            1,
            0,
            epilogue.activation};
}

bool requantises_in_registers(const ConvEpilogue& epilogue) {
    return epilogue.dtype == CW_I8 && epilogue.has_vectors && epilogue.filters % Run::length == 0 &&
           epilogue.shifts == nullptr;
}

} // namespace

template <int M, int N, int Cluster, int EfficiencyPercent>
struct WgmmaTiling {
    template <bool IsInt8>
    using Kernel = PersistentKernel<WgmmaConv<M, N, Cluster, IsInt8>>;
    using Arch = Hopper;
    static constexpr int shared_bytes = shared_bytes_of<Kernel<true>>;

    static KernelProfile profile(const Device& /*device*/) {
        return {{.m = M * Cluster,
                 .n = N,
                 .k = 0,
                 .cluster = Cluster,
                 .steps_in_flight = Kernel<true>::stages - 1,
                 .efficiency = EfficiencyPercent / 100.0,
                 .persistent = true},
                Access::boxes};
    }

    static void multiply(const Queue& queue, const Problem& problem, const Plan& plan) {
        const Epilogue dense = as_dense(problem, plan.epilogue);
        const TensorMap filter = map_of_filter(problem, plan, N / Cluster); // first: see make_im2col_map
        const auto launch_kernel = problem.dtype == CW_I8 ? launch<Kernel<true>> : launch<Kernel<false>>;
        launch_kernel(queue, {plan.tiles.blocks, Cluster},
                      {map_of_x(problem, plan, M), filter, BoxOutput::make(dense, problem.groups), dense,
                       plan.tiles.schedule, plan.partials, plan.epilogue,
                       Divisor::of(divide_up(plan.channels * problem.element_bytes, step_bytes)), plan.channels,
                       static_cast<int>(plan.tiles.blocks / Cluster), problem.dtype == CW_F16,
                       requantises_in_registers(plan.epilogue)});
    }
};

void add_wgmma_instances(Table<Problem>& table) {
    add_rows<WgmmaTiling<128, 256, 2, 100>, Split::stream_k>(table, "wgmma_128x256_cluster2");
    add_rows<WgmmaTiling<192, 128, 1, 90>>(table, "wgmma_192x128");
    add_rows<WgmmaTiling<128, 128, 1, 85>, Split::split_k>(table, "wgmma_128x128");
    add_rows<WgmmaTiling<128, 64, 1, 60>, Split::split_k>(table, "wgmma_128x64");
}

} // namespace cw::conv
