// cw_convert_fp8: checks the arguments, and joins what axes it can.
#include <numeric>

#include "crosswave/quant.h"
#include "dispatch/operation.hpp"
#include "ops/quant/convert_fp8/problem.hpp"

namespace cw::quant {
namespace {

constexpr std::array<cw_dtype, 7> convertible_types = {CW_F8_E4M3, CW_F8_E5M2, CW_F8_E4M3_FNUZ, CW_F8_E5M2_FNUZ,
                                                       CW_F16,     CW_BF16,    CW_F32};

ConvertedTensor converted(const Argument& argument) {
    const cw_dtype dtype = argument.dtype();
    return {argument.data(), dtype, static_cast<int>(cw_dtype_size(dtype)), Float8Format::of(dtype), {}};
}

Conversion describe_conversion(const cw_convert_fp8_args& args, const Checks& checks) {
    const Argument x = checks.input("x", args.x).types(convertible_types);
    const Argument y = checks.output("y", args.y).types(convertible_types).sizes_of(x);
    cw_tensor retyped = args.x; // only its width matters to a conversion in place
    if (cw_dtype_size(x.dtype()) == cw_dtype_size(y.dtype())) retyped.dtype = y.dtype();
    y.apart_from_or_exactly(Argument("x", retyped));

    std::vector<int> axes(y.axes());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::sort(axes, {}, [&](int axis) { return y.stride(axis); });

    Conversion problem{converted(x), converted(y), {}, 0, x.elements(), args.factor};
    for (const int axis : axes) {
        if (x.size(axis) <= 1) continue;
        const int last = problem.rank - 1;
        if (last >= 0 && x.stride(axis) == problem.x.strides[last] * problem.sizes[last] &&
            y.stride(axis) == problem.y.strides[last] * problem.sizes[last]) {
            problem.sizes[last] *= x.size(axis);
            continue;
        }
        problem.x.strides[problem.rank] = x.stride(axis);
        problem.y.strides[problem.rank] = y.stride(axis);
        problem.sizes[problem.rank++] = x.size(axis);
    }
    return problem;
}

} // namespace

std::string Conversion::summary() const {
    return formatted("%s to %s elements=%" PRId64, cw_dtype_name(x.dtype), cw_dtype_name(y.dtype), elements);
}

} // namespace cw::quant

CW_DEFINE_OPERATION(convert_fp8, factor, cw::quant::describe_conversion, cw::quant::add_conversion_instances)
