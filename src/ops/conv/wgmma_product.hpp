// The convolution of Hopper, for PersistentKernel. The copy engine gathers the patches and fills in the padding, a
// step being 128 bytes of one tap's channels. Blocks of a cluster lie one below the other and share the filters.
#pragma once

#include "ops/conv/epilogue.hpp"
#include "platform/device/hopper_instructions.hpp"
#include "tile/hopper/byte_wgmma_atom.hpp"
#include "tile/hopper/column_values.hpp"
#include "tile/hopper/persistent_kernel.hpp"
#include "tile/hopper/wave_output.hpp"
#include "tile/hopper/wgmma_loop.hpp"
#include "tile/product/partial_slots.hpp"

namespace cw::conv {

struct WgmmaParams {
    TensorMap x;
    TensorMap filter; // [taps][filters][channels]
    BoxOutput boxes;  // for 16-bit inputs, with `dense`
    Epilogue dense;   // the same as `epilogue`, if y's pixels are evenly spaced
    Schedule schedule;
    Partials partials;
    ConvEpilogue epilogue;
    Divisor steps_a_tap;
    int channels; // of a group
    int clusters;
    bool is_f16;
    bool requantises_in_registers;
};

// ConvEpilogue::write for int8 in aligned runs of eight, with no zero point in x and totals that fit an int32.
template <int N>
CW_DEVICE void requantise_rows(const Vector<int32_t, N / 2>& sums, const ColumnValues<int32_t, N>& biases,
                               const ColumnValues<float, N>& scales, const ConvEpilogue& epilogue, Origin origin) {
    const Int8Rounding rounding = epilogue.requantiser();
    const int lane = opaque(thread_index()) & 31;
    const int64_t first = origin.batch * epilogue.filters + origin.column;
    const int columns = within_tile(epilogue.filters - origin.column, N);
    const int own_column = lane % 4 * Run::length;
    char* rows[2];
    CW_UNROLL
    for (int half = 0; half < 2; ++half) {
        const int pixel = static_cast<int>(origin.row) + lane / 4 + 8 * half;
        const int64_t offset = epilogue.y.offset(epilogue.geometry.locate_near(pixel)) + first + own_column;
        rows[half] = pixel < epilogue.pixels ? static_cast<char*>(epilogue.y.data) + offset : nullptr;
    }
    CW_UNROLL
    for (int column = 0; column < N; column += 32) {
        // Four lanes each hold two columns of four runs, in two rows. Transposed, each holds one run of both.
        uint32_t words[4];
        CW_UNROLL
        for (int run = 0; run < 4; ++run) {
            const int at = column + run * Run::length;
            const auto bias = biases.pair(at);
            const auto scale = scales.pair(at);
            const auto code = [&](int index) CW_INLINE_LAMBDA {
                const int32_t total = sums[at / 2 + index] + bias[index % 2];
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
}

template <int M, int N, int Cluster, bool IsInt8>
struct WgmmaConv {
    using Stage = WgmmaStage<M, N>;
    using Output = WaveOutput<N>;
    using Params = WgmmaParams;
    static constexpr int consumers = M / 64;
    static constexpr int cluster = Cluster;
    static constexpr int resident = 1;

    struct Producer {
        const Params& params;
        Pixel first;
        int first_channel;
        int first_filter;
        int share; // of the filters

        static CW_DEVICE void prefetch_maps(const Params& params) {
            prefetch_tensor_map(params.x);
            prefetch_tensor_map(params.filter);
        }
        CW_DEVICE Producer(const Params& given, TileIndex tile, int rank)
            : params(given), first(given.epilogue.geometry.locate_near((tile.row * Cluster + rank) * M)),
              first_channel(tile.batch * given.channels),
              first_filter(tile.batch * given.epilogue.filters + tile.column * N), share(rank * N / Cluster) {}

        static CW_DEVICE int bytes() { return sizeof(Stage); }
        CW_DEVICE void fetch(Stage& stage, int step, TransactionBarrier& filled) const {
            const auto& [height, width] = params.epilogue.geometry;
            const auto [tap, part] = params.steps_a_tap.divide(step);
            const auto [row, column] = width.taps.divide(tap);
            const int channel = part * (IsInt8 ? step_depth<int8_t> : step_depth<Half>);
            tma_load_im2col(stage.a, params.x, first_channel + channel, width.input_of(first.column),
                            height.input_of(first.row), static_cast<int>(first.image), column * width.dilation.value,
                            row * height.dilation.value, filled);
            if constexpr (Cluster > 1) {
                tma_load_multicast(stage.b + share * step_bytes, params.filter, channel, first_filter + share, tap,
                                   filled, (1 << Cluster) - 1);
            } else {
                tma_load(stage.b, params.filter, channel, first_filter, tap, filled);
            }
        }
    };

    struct Consumer {
        template <class Shared, class Cursor>
        CW_DEVICE void run(const Params& params, Shared& shared, Cursor& cursor, const Segment& segment,
                           WavePlace place) {
            const auto multiply = [&]<class Atom>(Atom, typename Atom::D& sums) CW_INLINE_LAMBDA {
                wgmma_loop<Atom, Major::k, Major::k>(sums, shared.tiles, shared.ring, cursor, place.wave / 4,
                                                     segment.steps.count, [](int /*step*/) {});
            };
            Output& output = shared.outputs[place.wave];
            const int row = place.rank * M + place.wave * BoxOutput::rows;
            const Origin origin = params.partials.origin_of(segment.tile).moved(row, 0);

            float sums[N / 2] = {}; // or CUDA 12 serialises the wgmmas
            if constexpr (IsInt8) {
                const ConvEpilogue& epilogue = params.epilogue;
                const int64_t first = origin.batch * epilogue.filters + origin.column;
                const int columns = within_tile(epilogue.filters - origin.column, N);
                const ColumnValues<int32_t, N> biases(epilogue.integer_bias, first, columns);
                const ColumnValues<float, N> scales(epilogue.scales, first, columns, 1);
                Vector<int32_t, N / 2> integers = {};
                multiply(ByteWgmmaAtom<int8_t, int8_t, N>{}, integers);
                const auto may_overflow = [&](int32_t bias) CW_INLINE_LAMBDA { return epilogue.may_overflow(bias); };
                if (params.requantises_in_registers && segment.slot < 0 && !biases.any(may_overflow)) {
                    return requantise_rows<N>(integers, biases, scales, epilogue, origin);
                }
                CW_UNROLL
                for (int index = 0; index < N / 2; ++index) sums[index] = bit_cast<float>(integers[index]);
            } else {
                params.is_f16 ? multiply(WgmmaAtom<Half, N>{}, sums) : multiply(WgmmaAtom<BFloat16, N>{}, sums);
            }

            if (!params.epilogue.contains(origin)) return;
            if (segment.slot >= 0) {
                output.store_partial(sums,
                                     params.partials.slots + segment.slot * params.partials.slot_floats() + row * N);
            } else if (!IsInt8 && params.boxes.usable) {
                PendingRows<N> rounded;
                rounded.take(sums, params.dense, origin);
                rounded.send_all(output, params.boxes.map);
            } else {
                output.finish_by_slab(sums, params.epilogue, origin);
            }
        }

        CW_DEVICE void finish(const Params& /*params*/, Output& output) { output.await_free(); }
    };
};

} // namespace cw::conv
