// cw_conv2d: checks the arguments and states the problem.
#include "crosswave/conv.h"
#include "dispatch/operation.hpp"
#include "ops/conv/problem.hpp"
#include "tile/architecture.hpp"

namespace cw::conv {
namespace {

// For sizes, pads, strides and a filter's reach: sums of a few of them fit in an int.
constexpr int64_t most_along_an_axis = int64_t{1} << 28;
// The limits keep the sums within an int32.
constexpr int64_t largest_int8_term = 128 * 128;
constexpr int64_t largest_shifted_term = 255 * 128; // with a zero point
constexpr int64_t most_int8_terms = 131071;
constexpr int64_t most_shifted_terms = 65536;

constexpr std::array<cw_dtype, 3> input_types = {CW_I8, CW_F16, CW_BF16};
constexpr std::array<cw_dtype, 5> int8_outputs = {CW_I8, CW_I32, CW_F16, CW_BF16, CW_F32};

Axis axis_of(const cw_conv2d_args& args, int index, const Argument& x, const Argument& filter, const Argument& y) {
    const auto checked = [&](const char* name, const int32_t* pair, int least) {
        check_range(formatted("%s[%d]", name, index).c_str(), pair[index], least, most_along_an_axis);
        return pair[index];
    };
    const int stride = checked("stride", args.stride, 1);
    const int dilation = checked("dilation", args.dilation, 1);
    const int before = checked("pad_before", args.pad_before, 0);
    const int after = checked("pad_after", args.pad_after, 0);
    const int64_t inputs = x.size(index + 1);
    const int64_t taps = filter.size(index + 1);
    check_limit(index == 0 ? "x's height" : "x's width", inputs, most_along_an_axis);
    check_range(index == 0 ? "filter.sizes[1]" : "filter.sizes[2]", taps, 1, most_along_an_axis);
    const int64_t reach = (taps - 1) * dilation + 1;
    check_limit("the dilated filter's size", reach, most_along_an_axis);

    const int64_t room = inputs + before + after - reach;
    const int64_t outputs = room < 0 ? 0 : room / stride + 1;
    y.axis_size(index + 1, outputs, "the places where the dilated filter fits in the padded x");
    return {static_cast<int>(inputs),
            Divisor::of(static_cast<int>(outputs)),
            Divisor::of(static_cast<int>(taps)),
            Divisor::of(dilation),
            stride,
            before,
            after};
}

void check_quantisation(const cw_conv2d_args& args, const Argument& scale) {
    const bool from_int8 = args.x.dtype == CW_I8;
    const bool to_int8 = args.y.dtype == CW_I8;
    check_range(from_int8 ? "x_zero_point" : "x_zero_point, as x is not i8,", args.x_zero_point, from_int8 ? -128 : 0,
                from_int8 ? 127 : 0);
    check_range(to_int8 ? "y_zero_point" : "y_zero_point, as y is not i8,", args.y_zero_point, to_int8 ? -128 : 0,
                to_int8 ? 127 : 0);
    check_activation(args.activation);
    if (to_int8) check_range("activation, as y is i8,", args.activation, CW_ACTIVATION_NONE, CW_ACTIVATION_RELU);
    if (scale.present() && !from_int8) {
        fail(CW_INVALID_ARGUMENT, "scale is given but x is %s: only i8 has one", cw_dtype_name(args.x.dtype));
    }
    if (args.y.dtype == CW_I32 && (scale.present() || args.activation != CW_ACTIVATION_NONE)) {
        fail(CW_INVALID_ARGUMENT, "y.dtype is i32: there must then be no scale or activation");
    }
}

Images images_of(const Argument& tensor, int64_t group_stride) {
    return {tensor.data(), tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3), group_stride};
}

Problem describe(const cw_conv2d_args& args, const Checks& checks) {
    const Argument x = checks.input("x", args.x).types(input_types).rank(4);
    const bool is_int8 = x.dtype() == CW_I8;
    const Argument filter = checks.input("filter", args.filter).type_of(x).rank(4);
    const Argument y = checks.output("y", args.y).rank(4);
    is_int8 ? y.types(int8_outputs) : y.types(floating_types);
    y.axis_size(0, x.size(0), "x's batch").axis_size(3, filter.size(0), "the number of filters");
    check_limit("the number of channels", x.size(3), most_along_an_axis);
    check_limit("the number of filters", filter.size(0), most_along_an_axis);
    check_range("groups", args.groups, 1, most_along_an_axis);
    if (x.size(3) % args.groups != 0 || filter.size(0) % args.groups != 0) {
        fail(CW_INVALID_ARGUMENT, "groups is %d: it must divide the %" PRId64 " channels and the %" PRId64 " filters",
             args.groups, x.size(3), filter.size(0));
    }
    const auto channels = static_cast<int>(x.size(3) / args.groups);
    const auto filters = static_cast<int>(filter.size(0) / args.groups);
    filter.axis_size(3, channels, "x's channels over groups");
    const Geometry geometry{axis_of(args, 0, x, filter, y), axis_of(args, 1, x, filter, y)};

    const Argument bias = checks.optional_input("bias", args.bias).sizes({filter.size(0)});
    is_int8 ? bias.type(CW_I32) : bias.types(floating_types);
    const Argument scale = checks.optional_input("scale", args.scale).type(CW_F32).rank(0, 1);
    if (scale.size(-1) != 1) scale.axis_size(0, filter.size(0), "the number of filters, or 1");
    check_quantisation(args, scale);
    int64_t largest_sum = 0;
    if (is_int8) {
        const int64_t terms = geometry.taps() * channels;
        const bool is_shifted = args.x_zero_point != 0;
        check_limit("a filter's size, for int32 sums,", terms, is_shifted ? most_shifted_terms : most_int8_terms);
        largest_sum = terms * (is_shifted ? largest_shifted_term : largest_int8_term);
    }

    const Images output = images_of(y, filters * y.stride(3));
    const auto output_bytes = static_cast<int>(cw_dtype_size(y.dtype()));
    return {x.dtype(),
            is_int8 ? 1 : 2,
            x.size(0),
            args.groups,
            channels,
            args.x_zero_point,
            images_of(x, channels * x.stride(3)),
            images_of(filter, filters * filter.stride(0)),
            {.geometry = geometry,
             .y = output,
             .dtype = y.dtype(),
             .has_vectors = output.has_aligned_pixels(output_bytes, std::min(Run::length * output_bytes, chunk_bytes)),
             .pixels = y.size(0) * y.size(1) * y.size(2),
             .filters = filters,
             .all_filters = filters * args.groups,
             .has_integer_sums = is_int8,
             .integer_bias = {static_cast<const int32_t*>(bias.data()), bias.stride(0), is_int8 && bias.present()},
             .safe_bias = static_cast<int32_t>(INT32_MAX - largest_sum),
             .float_bias = {bias.data(), is_int8 ? cw_dtype{CW_NONE} : bias.dtype()},
             .float_bias_stride = bias.stride(0),
             .scales = {static_cast<const float*>(scale.data()), scale.stride(-1), scale.present()},
             .y_zero_point = args.y_zero_point,
             .activation = args.activation,
             .shifts = nullptr}};
}

void fill_table(Table<Problem>& table) {
    if constexpr (built_for<Hopper>) add_wgmma_instances(table);
    add_tiled_instances(table);
    add_direct_instances(table);
}

} // namespace

std::string Problem::summary() const {
    const auto& [height, width] = epilogue.geometry;
    return formatted("%s batch=%" PRId64 " height=%d width=%d channels=%d filters=%d taps=%d,%d stride=%d,%d groups=%d",
                     cw_dtype_name(dtype), images, height.inputs, width.inputs, channels * groups, epilogue.all_filters,
                     height.taps.value, width.taps.value, height.stride, width.stride, groups);
}

double Problem::flops() const {
    return 2.0 * static_cast<double>(epilogue.pixels) * epilogue.all_filters * channels *
           static_cast<double>(epilogue.geometry.taps());
}

double Problem::bytes() const {
    const Geometry& geometry = epilogue.geometry;
    const double inputs = static_cast<double>(images) * geometry.height.inputs * geometry.width.inputs * groups;
    const double weights = static_cast<double>(geometry.taps()) * epilogue.all_filters;
    return (inputs + weights) * channels * element_bytes +
           static_cast<double>(epilogue.pixels * epilogue.all_filters * cw_dtype_size(epilogue.dtype));
}

} // namespace cw::conv

CW_DEFINE_OPERATION(conv2d, activation, cw::conv::describe, cw::conv::fill_table)
