// How outputs, filter taps and input pixels relate.
#pragma once

#include <initializer_list>
#include <iterator>

#include "tile/divisor.hpp"

namespace cw::conv {

// The height or the width. Every position stays within 2^30 of zero.
struct Axis {
    int inputs;
    Divisor outputs;
    Divisor taps;
    Divisor dilation;
    int stride;
    int pad_before;
    int pad_after;

    [[nodiscard]] CW_HOST_DEVICE int input_of(int output, int tap = 0) const {
        return output * stride - pad_before + tap * dilation.value;
    }
    [[nodiscard]] CW_HOST_DEVICE bool has(int input) const { return input >= 0 && input < inputs; }

    // The taps of an output that are not on padding: [begin, end).
    struct Range {
        int begin;
        int end;
    };
    [[nodiscard]] CW_HOST_DEVICE Range taps_inside(int output) const {
        const auto taps_before = [&](int input) CW_INLINE_LAMBDA {
            const int distance = larger(input - input_of(output), 0);
            return smaller(dilation.divide(distance + dilation.value - 1).quotient, taps.value);
        };
        return {taps_before(0), taps_before(inputs)};
    }
};

struct Extent {
    int64_t size;
    int64_t stride;
};

// The one stride that walks these axes in row-major order, or -1.
inline int64_t joint_stride(std::initializer_list<Extent> axes) {
    int64_t stride = 0;
    int64_t count = 1;
    for (auto axis = std::rbegin(axes); axis != std::rend(axes); ++axis) {
        if (count == 1) stride = axis->size > 1 ? axis->stride : 0;
        if (axis->size > 1 && axis->stride != stride * count) return -1;
        count *= axis->size;
    }
    return stride;
}

struct Pixel {
    int64_t image;
    int row;
    int column;
};

struct Geometry {
    Axis height;
    Axis width;

    // Output pixels are numbered in NHW order.
    [[nodiscard]] CW_HOST_DEVICE Pixel locate_near(int pixel) const {
        const auto [line, column] = width.outputs.divide(pixel);
        const auto [image, row] = height.outputs.divide(line);
        return {image, row, column};
    }
    [[nodiscard]] CW_HOST_DEVICE Pixel locate(int64_t pixel) const {
        if (pixel <= INT32_MAX) return locate_near(static_cast<int>(pixel));
        const int64_t line = pixel / width.outputs.value;
        const int64_t image = line / height.outputs.value;
        return {image, static_cast<int>(line - image * height.outputs.value),
                static_cast<int>(pixel - line * width.outputs.value)};
    }

    [[nodiscard]] CW_HOST_DEVICE int64_t taps() const { return int64_t{height.taps.value} * width.taps.value; }
};

// x, y or the filter, whose "images" are its filters. Strides are in elements.
struct Images {
    void* data;
    int64_t image_stride;
    int64_t row_stride;
    int64_t column_stride;
    int64_t channel_stride;
    int64_t group_stride;

    [[nodiscard]] CW_HOST_DEVICE int64_t offset(Pixel pixel) const {
        return pixel.image * image_stride + pixel.row * row_stride + pixel.column * column_stride;
    }

    // Whether each pixel's channels are contiguous, and start on a multiple of `bytes`.
    [[nodiscard]] bool has_aligned_pixels(int element_bytes, int bytes) const {
        return channel_stride == 1 && is_aligned(data, bytes) &&
               (image_stride | row_stride | column_stride) * element_bytes % bytes == 0;
    }
};

} // namespace cw::conv
