#include "ops/conv/plan.hpp"

#include "ops/conv/patch_source.hpp"

namespace cw::conv {
namespace {

constexpr int64_t most_packed_bytes = int64_t{INT32_MAX} * chunk_bytes;

const char* plan_x(Plan& plan, const Problem& problem, WorkspaceLayout& workspace) {
    const Images& x = problem.x;
    if (plan.channels == problem.channels && x.has_aligned_pixels(problem.element_bytes, chunk_bytes)) return nullptr;

    const auto& [height, width] = problem.epilogue.geometry;
    const int64_t area = int64_t{height.inputs} * width.inputs;
    const int64_t in_image = joint_stride({{height.inputs, x.row_stride}, {width.inputs, x.column_stride}});
    const int64_t in_batch = joint_stride({{problem.images, x.image_stride}, {area, in_image}});
    if (in_image < 0 || (problem.groups > 1 && in_batch < 0)) return "x needs a packed copy, but its pixels are uneven";
    if (problem.images * area * problem.groups > most_packed_bytes / plan.channels / problem.element_bytes) {
        return "x needs a packed copy of 32 GiB or more";
    }

    // The copy is [groups][images][height][width][channels].
    plan.x_pack = problem.groups == 1
                      ? PackJob{x.data,         nullptr,  problem.images,   area,         problem.channels,
                                x.image_stride, in_image, x.channel_stride, plan.channels}
                      : PackJob{x.data,         nullptr,  problem.groups,   problem.images * area, problem.channels,
                                x.group_stride, in_batch, x.channel_stride, plan.channels};
    const int64_t group_elements = problem.images * area * plan.channels;
    plan.x = {nullptr, area * plan.channels, int64_t{width.inputs} * plan.channels, plan.channels, 1, group_elements};
    plan.x_offset = workspace.add(problem.groups * group_elements * problem.element_bytes);
    return nullptr;
}

const char* plan_filter(Plan& plan, const Problem& problem, WorkspaceLayout& workspace) {
    const Images& filter = problem.filter;
    const ConvEpilogue& epilogue = problem.epilogue;
    const auto& [height, width] = epilogue.geometry;
    const int64_t taps = epilogue.geometry.taps();
    const int64_t depth = taps * plan.channels;
    const int64_t tap_stride =
        joint_stride({{height.taps.value, filter.row_stride}, {width.taps.value, filter.column_stride}});
    plan.filter = {filter.data, epilogue.filters, depth, filter.group_stride, filter.image_stride, 1};
    const bool is_dense = (taps == 1 || tap_stride == plan.channels) && plan.channels == problem.channels &&
                          (epilogue.all_filters == 1 || filter.image_stride >= depth);
    if (is_dense && filter.has_aligned_pixels(problem.element_bytes, chunk_bytes)) return nullptr;

    if (tap_stride < 0) return "the filter needs a packed copy, but its taps are uneven";
    const int64_t bytes = epilogue.all_filters * depth * problem.element_bytes;
    if (bytes > most_packed_bytes) return "the filter needs a packed copy of 32 GiB or more";
    plan.filter_pack = {filter.data,         nullptr,    epilogue.all_filters,  taps,         problem.channels,
                        filter.image_stride, tap_stride, filter.channel_stride, plan.channels};
    plan.filter = {nullptr, epilogue.filters, depth, epilogue.filters * depth, depth, 1};
    plan.filter_offset = workspace.add(bytes);
    return nullptr;
}

const char* refusal_of_chunks(const Plan& plan, const Problem& problem, const TileProfile& tile) {
    const auto& [height, width] = problem.epilogue.geometry;
    const int64_t images = std::min(problem.images, tile.m / (int64_t{height.outputs.value} * width.outputs.value) + 2);
    const Pixel last{images - 1, height.inputs - 1, width.inputs - 1};
    const int64_t filter_span =
        std::min(tile.n, problem.epilogue.filters) * plan.filter.outer_stride + plan.filter.depth;
    const bool fits = std::max(plan.x.offset(last) + plan.channels, filter_span) * problem.element_bytes < window_bytes;
    return fits ? nullptr : "a tile of an operand spans 2 GiB or more";
}

// The limits of the copy engine's im2col mode.
const char* refusal_of_boxes(const Plan& plan, const Problem& problem, const TileProfile& tile) {
    const auto& [height, width] = problem.epilogue.geometry;
    for (const Axis& axis : {height, width}) {
        if (axis.stride > 8) return "a stride is over 8";
        if (std::max({axis.pad_before, axis.pad_after, (axis.taps.value - 1) * axis.dilation.value}) > 127) {
            return "a pad, or the dilated filter, is over 127";
        }
    }
    if (problem.groups > 1 && plan.channels % tile.k != 0) return "a group's channels are not a multiple of 128 bytes";
    if (problem.groups > 1 && plan.x.group_stride != plan.channels) return "it takes no packed copy of a grouped x";
    const Images& x = plan.x;
    for (const Extent axis : {Extent{problem.images, x.image_stride},
                              {height.inputs, x.row_stride},
                              {width.inputs, x.column_stride},
                              {problem.epilogue.all_filters, plan.filter.outer_stride}}) {
        if (axis.size > 1 && (axis.stride < plan.channels || axis.stride * problem.element_bytes >> 40 != 0)) {
            return "pixels overlap, or are 2^40 bytes apart";
        }
    }
    return nullptr;
}

const char* refusal_of(const Problem& problem, int channels) {
    const auto& [height, width] = problem.epilogue.geometry;
    if (problem.channels == 0 || height.inputs == 0 || width.inputs == 0) return "x is empty";
    if (height.taps.value + int64_t{width.taps.value} > most_taps_on_both_axes) {
        return "the filter's rows and columns add up to more than 32";
    }
    const int64_t longest = std::max(problem.epilogue.pixels, problem.epilogue.geometry.taps() * channels);
    return longest < schedule_limit ? nullptr : "there are 2^30 or more pixels, or terms in a sum";
}

} // namespace

int64_t joint_stride(std::initializer_list<Extent> axes) {
    int64_t stride = 0;
    int64_t count = 1;
    for (auto axis = std::rbegin(axes); axis != std::rend(axes); ++axis) {
        if (count == 1) stride = axis->size > 1 ? axis->stride : 0;
        if (axis->size > 1 && axis->stride != stride * count) return -1;
        count *= axis->size;
    }
    return stride;
}

Plan make_plan(const Device& device, const Problem& problem, const KernelProfile& kernel, Split split) {
    const ConvEpilogue& epilogue = problem.epilogue;
    const bool by_boxes = kernel.access == Access::boxes;
    TileProfile tile = kernel.tile;
    tile.k = step_bytes / problem.element_bytes;

    Plan plan{};
    plan.x = problem.x;
    plan.channels = round_up(problem.channels, chunk_bytes / problem.element_bytes);
    plan.partials = {nullptr, tile.m, tile.n};
    plan.epilogue = epilogue;
    plan.epilogue.has_vectors = epilogue.has_vectors && (problem.groups == 1 || epilogue.filters % Run::length == 0);

    const char*& refusal = plan.offer.refusal;
    WorkspaceLayout workspace;
    refusal = refusal_of(problem, plan.channels);
    if (refusal == nullptr) refusal = plan_x(plan, problem, workspace);
    if (refusal == nullptr) refusal = plan_filter(plan, problem, workspace);
    if (refusal == nullptr) refusal = (by_boxes ? refusal_of_boxes : refusal_of_chunks)(plan, problem, tile);
    if (refusal != nullptr) return plan;

    // The copy engine starts each tap on a new step.
    const int64_t depth = epilogue.geometry.taps() * (by_boxes ? round_up(plan.channels, tile.k) : plan.channels);
    const double flops = problem.dtype == CW_I8 ? byte_matrix_flops(device) : rates_of(device).matrix_flops;
    plan.tiles = plan_tiles(device, tile,
                            {problem.groups, epilogue.pixels, epilogue.filters, depth,
                             static_cast<double>(problem.element_bytes), flops, problem.bytes()},
                            split);
    refusal = plan.tiles.refusal;
    plan.offer.cost = plan.tiles.cost + packing_cost(device, plan.x_pack, plan.filter_pack, problem.element_bytes);
    plan.partials_offset = workspace.add(plan.tiles.partial_bytes);
    if (problem.x_zero_point != 0) {
        const auto& [height, width] = epilogue.geometry;
        plan.shifts_offset =
            workspace.add(sizeof(uint32_t) * (height.taps.value + 1) * (width.taps.value + 1) * epilogue.all_filters);
        plan.offer.cost += launch_cost;
    }
    plan.offer.workspace_bytes = workspace.bytes();
    return plan;
}

} // namespace cw::conv
