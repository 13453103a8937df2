// Any convolution, straight from the formula: a thread sums eight filters at one pixel.
#pragma once

#include "ops/conv/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::conv {

template <class T>
struct GeneralConv : KernelDefaults {
    using Arch = AnyChip;
    using Params = Problem;
    using Sum = std::conditional_t<sizeof(T) == 1, int32_t, float>;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 2;

    static CW_HOST_DEVICE int runs_a_pixel(const Params& params) {
        return divide_up(params.epilogue.all_filters, Run::length);
    }
    static int64_t blocks(const Params& params) {
        return divide_up(params.epilogue.pixels * runs_a_pixel(params), threads);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const ConvEpilogue& epilogue = params.epilogue;
        const auto& [height, width] = epilogue.geometry;
        const int64_t item = block * threads + thread_index();
        const int64_t number = item / runs_a_pixel(params);
        if (number >= epilogue.pixels) return;
        const Pixel pixel = epilogue.geometry.locate(number);
        const auto first = static_cast<int>(item - number * runs_a_pixel(params)) * Run::length;
        const int count = smaller(epilogue.all_filters - first, Run::length);

        // Past the last filter, the last again.
        int64_t groups[Run::length];
        int64_t filters[Run::length];
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) {
            const int filter = first + smaller(index, count - 1);
            groups[index] = filter / epilogue.filters * params.x.group_stride;
            filters[index] = filter * params.filter.image_stride;
        }

        Vector<Sum, Run::length> sums = {};
        const Axis::Range rows = height.taps_inside(pixel.row);
        const Axis::Range columns = width.taps_inside(pixel.column);
        for (int row = rows.begin; row < rows.end; ++row) {
            for (int column = columns.begin; column < columns.end; ++column) {
                int64_t x = params.x.offset(
                    {pixel.image, height.input_of(pixel.row, row), width.input_of(pixel.column, column)});
                int64_t tap = params.filter.offset({0, row, column});
                CW_NO_UNROLL
                for (int channel = 0; channel < params.channels; ++channel) {
                    CW_UNROLL
                    for (int index = 0; index < Run::length; ++index) {
                        sums[index] += (read(params.x, x + groups[index]) - params.x_zero_point) *
                                       read(params.filter, tap + filters[index]);
                    }
                    x += params.x.channel_stride;
                    tap += params.filter.channel_stride;
                }
            }
        }
        epilogue.write(pixel, first, count, bit_cast<Run::Values>(sums));
    }

  private:
    static CW_DEVICE Sum read(const Images& images, int64_t offset) {
        const T value = static_cast<const T*>(images.data)[offset];
        if constexpr (sizeof(T) == 1) {
            return value;
        } else {
            return to_float(value);
        }
    }
};

} // namespace cw::conv
