#include "ops/conv/problem.hpp"
#include "ops/conv/zero_point_kernel.hpp"
#include "tile/product/partials.hpp"

namespace cw::conv {
namespace {

constexpr int64_t most_packed_bytes = int64_t{INT32_MAX} * chunk_bytes;

const char* plan_x(ProductPlanner& planner, const Problem& problem, int channels, Images& x) {
    if (channels == problem.channels && x.has_aligned_pixels(problem.element_bytes, chunk_bytes)) return nullptr;

    const auto& [height, width] = problem.epilogue.geometry;
    const int64_t area = int64_t{height.inputs} * width.inputs;
    const int64_t in_image = joint_stride({{height.inputs, x.row_stride}, {width.inputs, x.column_stride}});
    const int64_t in_batch = joint_stride({{problem.images, x.image_stride}, {area, in_image}});
    if (in_image < 0 || (problem.groups > 1 && in_batch < 0)) return "x needs a packed copy, but its pixels are uneven";
    if (problem.images * area * problem.groups > most_packed_bytes / channels / problem.element_bytes) {
        return "x needs a packed copy of 32 GiB or more";
    }

    // The copy is [groups][images][height][width][channels].
    const bool is_grouped = problem.groups > 1;
    void* const copy =
        planner.pack({x.data, is_grouped ? problem.groups : problem.images, is_grouped ? problem.images * area : area,
                      problem.channels, is_grouped ? x.group_stride : x.image_stride, is_grouped ? in_batch : in_image,
                      x.channel_stride, channels},
                     problem.element_bytes);
    x = {copy, area * channels, int64_t{width.inputs} * channels, channels, 1, problem.images * area * channels};
    return nullptr;
}

const char* plan_filter(ProductPlanner& planner, const Problem& problem, int channels, FilterView& view) {
    const Images& filter = problem.filter;
    const ConvEpilogue& epilogue = problem.epilogue;
    const auto& [height, width] = epilogue.geometry;
    const int64_t taps = epilogue.geometry.taps();
    const int64_t depth = taps * channels;
    const int64_t tap_stride =
        joint_stride({{height.taps.value, filter.row_stride}, {width.taps.value, filter.column_stride}});
    view = {{filter.data, problem.dtype, epilogue.filters, depth, filter.group_stride, filter.image_stride, 1,
             problem.groups},
            channels};
    const bool is_dense = (taps == 1 || tap_stride == channels) && channels == problem.channels &&
                          (epilogue.all_filters == 1 || filter.image_stride >= depth);
    if (is_dense && filter.has_aligned_pixels(problem.element_bytes, chunk_bytes)) return nullptr;

    if (tap_stride < 0) return "the filter needs a packed copy, but its taps are uneven";
    if (epilogue.all_filters * depth * problem.element_bytes > most_packed_bytes) {
        return "the filter needs a packed copy of 32 GiB or more";
    }
    view.data = planner.pack({filter.data, epilogue.all_filters, taps, problem.channels, filter.image_stride,
                              tap_stride, filter.channel_stride, channels},
                             problem.element_bytes);
    view.batch_stride = epilogue.filters * depth;
    view.outer_stride = depth;
    return nullptr;
}

const char* refusal_of_chunks(const Images& x, const FilterView& filter, const Problem& problem,
                              const KernelProfile& tile) {
    const auto& [height, width] = problem.epilogue.geometry;
    const int64_t images = std::min(problem.images, tile.m / (int64_t{height.outputs.value} * width.outputs.value) + 2);
    const Pixel last{images - 1, height.inputs - 1, width.inputs - 1};
    const int64_t filter_span = std::min(tile.n, problem.epilogue.filters) * filter.outer_stride + filter.depth;
    const bool fits = std::max(x.offset(last) + filter.channels, filter_span) * problem.element_bytes < window_bytes;
    return fits ? nullptr : "a tile of an operand spans 2 GiB or more";
}

// The limits of TMA's im2col mode.
const char* refusal_of_tma(const Images& x, const FilterView& filter, const Problem& problem,
                           const KernelProfile& tile) {
    const auto& [height, width] = problem.epilogue.geometry;
    for (const Axis& axis : {height, width}) {
        if (axis.stride > 8) return "a stride is over 8";
        if (std::max({axis.pad_before, axis.pad_after, (axis.taps.value - 1) * axis.dilation.value}) > 127) {
            return "a pad, or the dilated filter, is over 127";
        }
    }
    if (problem.groups > 1 && filter.channels % tile.k != 0)
        return "a group's channels are not a multiple of 128 bytes";
    if (problem.groups > 1 && x.group_stride != filter.channels) return "it takes no packed copy of a grouped x";
    const Extent axes[] = {{problem.images, x.image_stride},
                           {height.inputs, x.row_stride},
                           {width.inputs, x.column_stride},
                           {problem.epilogue.all_filters, filter.outer_stride}};
    for (const Extent& axis : axes) {
        if (axis.size > 1 && (axis.stride < filter.channels || axis.stride * problem.element_bytes >> 40 != 0)) {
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

// Has ConvEpilogue::shifts filled.
void plan_zero_point(ProductPlanner& planner, const Problem& problem, ConvEpilogue& epilogue) {
    const auto& [height, width] = epilogue.geometry;
    const int filters = epilogue.all_filters;
    auto* const shifts = planner.reserve<uint32_t>(int64_t{height.taps.value + 1} * (width.taps.value + 1) * filters);
    planner.add_cost(launch_cost);
    if (const Queue* queue = planner.queue()) {
        launch<SumTaps>(*queue, {filters},
                        {problem.filter, epilogue.geometry, problem.channels, filters, problem.x_zero_point, shifts});
    }
    epilogue.shifts = shifts;
}

} // namespace

const char* plan(Planner<Problem::Arguments>& planner, const Problem& problem) {
    const OperandFormat format{problem.dtype, 8 * problem.element_bytes};
    const int channels = round_up(problem.channels, chunk_bytes / problem.element_bytes); // of a group, with padding
    Problem::Arguments arguments{{problem.x}, {}, {}, problem.epilogue};
    auto& [patches, filter, schedule, epilogue] = arguments;
    if (const char* refusal = planner.choose_types(format, format)) return refusal;
    if (const char* refusal = refusal_of(problem, channels)) return refusal;
    if (const char* refusal = plan_x(planner, problem, channels, patches.x)) return refusal;
    if (const char* refusal = plan_filter(planner, problem, channels, filter)) return refusal;
    const KernelProfile& kernel = planner.kernel();
    const bool by_tma = kernel.access == Access::tma;
    if (const char* refusal = (by_tma ? refusal_of_tma : refusal_of_chunks)(patches.x, filter, problem, kernel))
        return refusal;

    // TMA starts each tap on a new step.
    const int64_t depth = epilogue.geometry.taps() * (by_tma ? round_up(channels, kernel.k) : channels);
    const ProductSize size{problem.groups, epilogue.pixels, epilogue.filters, depth, problem.bytes()};
    if (const char* refusal = planner.deal_tiles(size, planner.split(), schedule)) return refusal;
    if (problem.x_zero_point != 0) plan_zero_point(planner, problem, epilogue);

    patches = {patches.x,
               epilogue.geometry,
               Divisor::of(channels),
               static_cast<int>(epilogue.pixels),
               static_cast<int>(filter.depth),
               problem.dtype,
               problem.images,
               problem.groups};
    epilogue.has_vectors = epilogue.has_vectors && (problem.groups == 1 || epilogue.filters % Run::length == 0);
    planner.multiply(arguments);
    return nullptr;
}

} // namespace cw::conv
