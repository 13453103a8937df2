// The convolution's parts for tile/hopper/wgmma_kernel.hpp. A step is 128 bytes of one tap's channels.
#pragma once

#include "ops/conv/epilogue.hpp"
#include "ops/conv/operands.hpp"
#include "tile/hopper/column_values.hpp"
#include "tile/hopper/row_store.hpp"

namespace cw {

// TMA gathers the patches and fills in the padding.
template <class T, int Outer>
struct TmaSource<conv::Patches<T>, Outer> : TmaTile<Outer, 1> {
    conv::Geometry geometry;
    Divisor steps_a_tap;
    int channels; // of a group

    static TmaSource of(const conv::PatchView& view) {
        const auto& [height, width] = view.geometry;
        const auto walk = [](const conv::Axis& axis) {
            return Im2colAxis{-axis.pad_before, axis.pad_after - (axis.taps.value - 1) * axis.dilation.value,
                              axis.stride};
        };
        constexpr int bytes = sizeof(T);
        const int channels = view.channels.value;
        return {{make_im2col_map(view.x.data, bytes,
                                 {TensorMapAxis{int64_t{channels} * view.groups, 0, step_depth<T>},
                                  map_axis(width.inputs, view.x.column_stride * bytes),
                                  map_axis(height.inputs, view.x.row_stride * bytes),
                                  map_axis(view.images, view.x.image_stride * bytes)},
                                 {walk(width), walk(height)}, Outer)},
                view.geometry,
                Divisor::of(divide_up(channels, step_depth<T>)),
                channels};
    }

    struct Corner {
        int channel;
        int x;
        int y;
        int image;
    };

    [[nodiscard]] CW_DEVICE Corner locate(TmaStart start) const {
        const auto [image, row, column] = geometry.locate_near(start.outer);
        return {start.batch * channels, geometry.width.input_of(column), geometry.height.input_of(row),
                static_cast<int>(image)};
    }

    CW_DEVICE void fetch(char* tile, Corner corner, int step, TransactionBarrier& done) const {
        const auto [tap, part] = steps_a_tap.divide(step);
        const auto [row, column] = geometry.width.taps.divide(tap);
        tma_load_im2col(tile, this->map, corner.channel + part * step_depth<T>, corner.x, corner.y, corner.image,
                        column * geometry.width.dilation.value, row * geometry.height.dilation.value, done);
    }
};

// As [taps][filters][channels], so that a tap's last step ends in zeros.
template <class T, int Outer, int Sharers>
struct TmaSource<conv::Filters<T>, Outer, Sharers> : TmaTile<Outer, Sharers> {
    using TmaSource::TmaTile::share;

    Divisor steps_a_tap;
    int filters; // of a group

    static TmaSource of(const conv::FilterView& view) {
        constexpr int64_t bytes = sizeof(T);
        return {{make_tensor_map(view.data, bytes,
                                 {{view.channels, 0, step_depth<T>},
                                  map_axis(view.batches * view.outer, view.outer_stride * bytes, share),
                                  map_axis(view.depth / view.channels, view.channels * bytes)})},
                Divisor::of(divide_up(view.channels, step_depth<T>)),
                static_cast<int>(view.outer)};
    }

    CW_DEVICE void fetch(char* tile, TmaStart start, int step, TransactionBarrier& done) const {
        const auto [tap, part] = steps_a_tap.divide(step);
        this->copy(tile + start.rank * share * step_bytes, part * step_depth<T>,
                   start.batch * filters + start.outer + start.rank * share, tap, done);
    }
};

// ConvEpilogue::write for int8 in aligned runs of eight, with no zero point in x and totals that fit an int32.
template <class Form>
    requires(Form::has_integer_sums)
class RegisterEpilogue<conv::ConvEpilogue, Form> {
    static constexpr int n = Form::Tile::n;

  public:
    static constexpr bool leaves_rows_to_tma = false;

    CW_DEVICE RegisterEpilogue(const conv::ConvEpilogue& epilogue, Origin origin)
        : biases_(epilogue.integer_bias, first_filter(epilogue, origin), columns_from(epilogue, origin)),
          scales_(epilogue.scales, first_filter(epilogue, origin), columns_from(epilogue, origin), 1) {}

    CW_DEVICE bool try_to_apply(const float (&sums)[n / 2], const conv::ConvEpilogue& epilogue, Origin origin) const {
        const bool has_runs = epilogue.has_vectors && epilogue.filters % Run::length == 0;
        if (epilogue.dtype != CW_I8 || !has_runs || epilogue.shifts != nullptr) return false;
        if (biases_.any([&](int32_t bias) CW_INLINE_LAMBDA { return epilogue.may_overflow(bias); })) return false;

        const Int8Rounding rounding = epilogue.requantiser();
        const int lane = opaque(thread_index()) & 31;
        const int64_t first = first_filter(epilogue, origin);
        const int columns = columns_from(epilogue, origin);
        const int own_column = lane % 4 * Run::length;
        char* rows[2];
        CW_UNROLL
        for (int half = 0; half < 2; ++half) {
            const int pixel = static_cast<int>(origin.row) + lane / 4 + 8 * half;
            const int64_t offset = epilogue.y.offset(epilogue.geometry.locate_near(pixel)) + first + own_column;
            rows[half] = pixel < epilogue.pixels ? static_cast<char*>(epilogue.y.data) + offset : nullptr;
        }
        CW_UNROLL
        for (int column = 0; column < n; column += 32) {
            // Four lanes each hold two columns of four runs, in two rows. Transposed, each holds one run of both.
            uint32_t words[4];
            CW_UNROLL
            for (int run = 0; run < 4; ++run) {
                const int at = column + run * Run::length;
                const auto bias = biases_.pair(at);
                const auto scale = scales_.pair(at);
                const auto code = [&](int index) CW_INLINE_LAMBDA {
                    const int32_t total = bit_cast<int32_t>(sums[at / 2 + index]) + bias[index % 2];
                    return rounding.round(static_cast<float>(total) * scale[index % 2]);
                };
                words[run] = opaque(low_bytes(code(0), code(1), code(2), code(3)));
            }
            const auto exchange = [&]<int Mask>(int low) CW_INLINE_LAMBDA {
                const bool is_upper = (lane & Mask) != 0;
                const uint32_t received = shuffle_word_xor<Mask>(is_upper ? words[low] : words[low + Mask]);
                words[low] = is_upper ? received : words[low];
                words[low + Mask] = is_upper ? words[low + Mask] : received;
            };
            exchange.template operator()<1>(0);
            exchange.template operator()<1>(2);
            exchange.template operator()<2>(0);
            exchange.template operator()<2>(1);

            const Words2 upper{pick_bytes<0, 1, 4, 5>(words[0], words[1]), pick_bytes<0, 1, 4, 5>(words[2], words[3])};
            const Words2 lower{pick_bytes<2, 3, 6, 7>(words[0], words[1]), pick_bytes<2, 3, 6, 7>(words[2], words[3])};
            if (column + own_column < columns && rows[0] != nullptr) store(rows[0] + column, upper);
            if (column + own_column < columns && rows[1] != nullptr) store(rows[1] + column, lower);
        }
        return true;
    }

  private:
    static CW_DEVICE int64_t first_filter(const conv::ConvEpilogue& epilogue, Origin origin) {
        return origin.batch * epilogue.filters + origin.column;
    }
    static CW_DEVICE int columns_from(const conv::ConvEpilogue& epilogue, Origin origin) {
        return within_tile(epilogue.filters - origin.column, n);
    }

    ColumnValues<int32_t, n> biases_;
    ColumnValues<float, n> scales_;
};

} // namespace cw
