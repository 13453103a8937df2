// The operands of the implicit product (see tile/product/operand.hpp). Row i of A is the patch under output pixel i,
// and k runs over the filter's rows, then its columns, then the channels. Nothing is ever written out in that form.
#pragma once

#include "ops/conv/geometry.hpp"
#include "tile/product/dense_operand.hpp"

namespace cw::conv {

// A filter's rows and columns each have a bit of one word.
constexpr int most_taps_on_both_axes = 32;

// Channels are whole, aligned chunks, and the images that one tile touches span under 2 GiB.
struct PatchView {
    Images x;
    Geometry geometry;
    Divisor channels;
    int pixels;
    int depth;
    cw_dtype dtype;
    int64_t images;
    int groups;

    [[nodiscard]] OperandFormat format() const { return {dtype, 8 * static_cast<int>(cw_dtype_size(dtype))}; }
};

// [groups][filters][taps x channels]
struct FilterView : MatrixView {
    int channels;
};

template <class LayoutType>
class PatchSource {
  public:
    using Layout = LayoutType;
    using Element = typename Layout::Element;
    using View = PatchView;
    static_assert(Layout::major == Major::k);

    CW_DEVICE PatchSource(const PatchView& view, Start start) : view_(view) {
        const auto [group, first_pixel] = start;
        const auto& [height, width] = view.geometry;
        const int64_t first_image = view.geometry.locate_near(static_cast<int>(first_pixel)).image;
        base_ =
            static_cast<const Element*>(view.x.data) + group * view.x.group_stride + first_image * view.x.image_stride;
        CW_UNROLL
        for (int copy = 0; copy < Layout::copies; ++copy) {
            const int pixel = static_cast<int>(first_pixel) + Layout::first().outer + Layout::shift(copy).outer;
            const auto [image, row, column] = view.geometry.locate_near(pixel);
            // A corner on the padding wraps round, and the offsets of the taps that are read bring it back.
            corners_[copy] = bytes(view.x.image_stride, static_cast<int>(image - first_image)) +
                             bytes(view.x.row_stride, height.input_of(row)) +
                             bytes(view.x.column_stride, width.input_of(column));
            const uint32_t inside = bits(height.taps_inside(row)) | bits(width.taps_inside(column))
                                                                        << height.taps.value;
            outside_[copy] = pixel < view.pixels ? ~inside : UINT32_MAX;
        }
    }

    struct Slice {
        const PatchSource& source;
        uint32_t offset; // from a patch's corner
        uint32_t tap;    // its row's bit and its column's
        bool within;

        [[nodiscard]] CW_DEVICE bool has(int copy) const { return within && (source.outside_[copy] & tap) == 0; }
        [[nodiscard]] CW_DEVICE ChunkAddress address(int copy) const {
            return {source.base_, source.corners_[copy] + offset, has(copy)};
        }
        [[nodiscard]] CW_DEVICE Chunk load(int copy) const { return address(copy).load(); }
    };

    [[nodiscard]] CW_DEVICE Slice slice(int step) const {
        const auto& [height, width] = view_.geometry;
        const int k = step * step_depth<Element> + Layout::first().k;
        const bool within = k >= 0 && k < view_.depth;
        const auto [tap, channel] = view_.channels.divide(within ? k : 0);
        const auto [row, column] = width.taps.divide(tap);
        const uint32_t offset = bytes(view_.x.row_stride, row * height.dilation.value) +
                                bytes(view_.x.column_stride, column * width.dilation.value) + bytes(1, channel);
        return {*this, offset, 1U << row | 1U << (height.taps.value + column), within};
    }

  private:
    static CW_DEVICE uint32_t bytes(int64_t stride, int count) {
        return static_cast<uint32_t>(stride * sizeof(Element)) * static_cast<uint32_t>(count);
    }
    static CW_DEVICE uint32_t bits(Axis::Range taps) { return (1U << taps.end) - (1U << taps.begin); }

    const PatchView& view_;
    const void* base_;
    uint32_t corners_[Layout::copies];
    uint32_t outside_[Layout::copies];
};

template <class T>
struct Patches : Operand<T> {
    template <class Loop, int Outer>
    using Source = PatchSource<typename Loop::template Layout<Outer, Major::k>>;
};

template <class T>
struct Filters : DenseOperand<T> {};

} // namespace cw::conv
