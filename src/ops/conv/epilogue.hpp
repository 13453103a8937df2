// What happens to a convolution's finished sum. As a product's Output, its rows are pixels and its batches groups.
#pragma once

#include "ops/conv/geometry.hpp"
#include "tile/product/line_values.hpp"
#include "tile/saturate.hpp"

namespace cw::conv {

struct ConvEpilogue {
    Geometry geometry;
    Images y;
    cw_dtype dtype;
    bool has_vectors; // every whole run is contiguous and aligned
    int64_t pixels;
    int filters; // of a group
    int all_filters;

    bool has_integer_sums;
    LineValues<int32_t> integer_bias;
    int32_t safe_bias; // no sum leaves an int32 with a bias of at most this size
    AnyFloats float_bias;
    int64_t float_bias_stride;
    LineValues<float> scales;
    int y_zero_point;
    cw_activation activation;

    // The matrix kernels multiply x as it is, with zeros for padding, and take its zero point off here. Entry
    // [r][s][filter] is the zero point times the sum of that filter's taps above row r and left of column s.
    const uint32_t* shifts;

    // y as one matrix a group, which has no chunks if its pixels are not evenly spaced.
    [[nodiscard]] Epilogue as_dense() const {
        const int rows = geometry.height.outputs.value, columns = geometry.width.outputs.value;
        const int64_t pixel_stride =
            joint_stride({{pixels / rows / columns, y.image_stride}, {rows, y.row_stride}, {columns, y.column_stride}});
        OutputMatrix d = OutputMatrix::make({y.data, dtype}, y.group_stride, pixel_stride, y.channel_stride);
        d.has_chunks = d.has_chunks && pixel_stride >= 0 && !has_integer_sums;
        const OutputMatrix bias = OutputMatrix::make(float_bias, filters * float_bias_stride, 0, float_bias_stride);
        return {d, {}, bias, pixels, filters, 1, 0, activation};
    }

    static CW_DEVICE bool runs_along_rows(Origin /*origin*/, int /*width*/) { return true; }
    [[nodiscard]] CW_DEVICE bool contains(Origin origin) const {
        return origin.row < pixels && origin.column < filters;
    }

    CW_DEVICE void finish(Origin region, const Run& run, const Run::Values& values) const {
        const Origin origin = region.moved(run.row, run.column);
        if (!contains(origin)) return;
        write(geometry.locate_near(static_cast<int>(origin.row)),
              static_cast<int>(origin.batch * filters + origin.column),
              within_tile(filters - origin.column, Run::length), values);
    }

    // `count` sums of one pixel, from filter `first` on.
    CW_DEVICE void write(Pixel pixel, int first, int count, Run::Values values) const {
        const int64_t offset = y.offset(pixel) + first * y.channel_stride;
        const bool as_vector = has_vectors && count == Run::length;
        if (has_integer_sums) {
            const auto sums = bit_cast<Integers>(corrected(bit_cast<Words>(values), pixel, first, count));
            const Integers biases = integer_bias.present ? integer_bias.for_run(first, count) : Integers{};
            if (dtype == CW_I32) return put(offset, as_vector, count, saturated_totals(sums, biases));
            values = rounded_totals(sums, biases);
            const Run::Values factors =
                scales.present ? scales.for_run(first, count) : Run::Values{1, 1, 1, 1, 1, 1, 1, 1};
            CW_UNROLL
            for (int index = 0; index < Run::length; ++index) values[index] *= factors[index];
        } else if (float_bias.dtype != CW_NONE) {
            const auto terms = (float_bias + first * float_bias_stride).gather<Run::length>(float_bias_stride, count);
            CW_UNROLL
            for (int index = 0; index < Run::length; ++index) values[index] += terms[index];
        }

        if (dtype == CW_I8) return put(offset, as_vector, count, to_int8(values, requantiser()));
        activate(activation, values);
        const AnyFloats destination = AnyFloats{y.data, dtype} + offset;
        as_vector ? destination.write(values) : destination.scatter(y.channel_stride, count, values);
    }

    // ReLU is only a higher floor.
    [[nodiscard]] CW_DEVICE Int8Rounding requantiser() const {
        return Int8Rounding::around(y_zero_point, activation == CW_ACTIVATION_RELU ? y_zero_point : -128);
    }

    [[nodiscard]] CW_DEVICE bool may_overflow(int32_t bias) const { return bias > safe_bias || bias < -safe_bias; }

  private:
    using Integers = Vector<int32_t, Run::length>;
    using Words = Vector<uint32_t, Run::length>;

    static CW_DEVICE Integers saturated_totals(Integers sums, const Integers& biases) {
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) {
            const int32_t bias = biases[index];
            sums[index] =
                bias + larger(smaller(sums[index], INT32_MAX - larger(bias, 0)), INT32_MIN - smaller(bias, 0));
        }
        return sums;
    }

    // A total may need 33 bits. Its two halves convert exactly, so it is still rounded only once.
    [[nodiscard]] CW_DEVICE Run::Values rounded_totals(const Integers& sums, const Integers& biases) const {
        int32_t least = 0;
        int32_t most = 0;
        CW_UNROLL
        for (const int32_t bias : biases.values) {
            least = smaller(least, bias);
            most = larger(most, bias);
        }
        Run::Values totals;
        if (may_overflow(least) || may_overflow(most)) {
            CW_UNROLL
            for (int index = 0; index < Run::length; ++index) {
                const int32_t high = (sums[index] >> 16) + (biases[index] >> 16);
                const int32_t low = (sums[index] & 0xFFFF) + (biases[index] & 0xFFFF);
                totals[index] = static_cast<float>(high) * 0x1p16F + static_cast<float>(low);
            }
        } else {
            CW_UNROLL
            for (int index = 0; index < Run::length; ++index) {
                totals[index] = static_cast<float>(sums[index] + biases[index]);
            }
        }
        return totals;
    }

    // Unsigned, as the result fits an int32 but the steps to it need not.
    [[nodiscard]] CW_DEVICE Words corrected(Words sums, Pixel pixel, int first, int count) const {
        if (shifts == nullptr) return sums;
        const Axis::Range rows = geometry.height.taps_inside(pixel.row);
        const Axis::Range columns = geometry.width.taps_inside(pixel.column);
        CW_NO_UNROLL
        for (int corner = 0; corner < 4; ++corner) {
            const int row = corner / 2 == 0 ? rows.end : rows.begin;
            const int column = corner % 2 == 0 ? columns.end : columns.begin;
            if (row == 0 || column == 0) continue;
            const int64_t entry = row * (geometry.width.taps.value + 1) + column;
            const LineValues<uint32_t> line{shifts + entry * all_filters, 1, true};
            add(sums, corner / 2 == corner % 2 ? UINT32_MAX : 1, line.for_run(first, count));
        }
        return sums;
    }

    static CW_DEVICE void add(Words& sums, uint32_t sign, const Words& terms) {
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) sums[index] += sign * terms[index];
    }

    template <class T>
    CW_DEVICE void put(int64_t offset, bool as_vector, int count, const Vector<T, Run::length>& values) const {
        T* const destination = static_cast<T*>(y.data) + offset;
        if (as_vector) return store(destination, values);
        CW_UNROLL
        for (int index = 0; index < Run::length; ++index) {
            if (index < count) destination[index * y.channel_stride] = values[index];
        }
    }
};

} // namespace cw::conv
