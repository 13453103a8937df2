// One filter a channel, which leaves a matrix instruction nothing to share. A block turns 64 filters channel-major in
// shared memory, and a thread then sums eight channels of four neighbouring pixels.
#pragma once

#include "ops/conv/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/wave.hpp"

namespace cw::conv {

// So few int8 terms add up exactly in f32.
constexpr int most_depthwise_taps = 81;

template <class T>
CW_DEVICE float widen(T value) {
    if constexpr (sizeof(T) == 1) {
        return value;
    } else {
        return to_float(value);
    }
}

struct DepthwiseWeights {
    static constexpr int runs = 8;
    static constexpr int channels = runs * Run::length;

    Run::Values weights[most_depthwise_taps][runs];

    // By the whole block. A thread keeps to one channel, and has several taps in flight.
    template <class T, int Threads>
    CW_DEVICE void stage(const Problem& problem, int first_channel) {
        constexpr int batch = 8, teams = Threads / channels;
        const Geometry& geometry = problem.epilogue.geometry;
        const int channel = thread_among<channels>(), taps = static_cast<int>(geometry.taps());
        const int filter = smaller(first_channel + channel, problem.groups - 1);
        CW_NO_UNROLL
        for (int first = wave_index<channels>(); first < taps; first += batch * teams) {
            T values[batch];
            CW_UNROLL
            for (int turn = 0; turn < batch; ++turn) {
                const auto [row, column] = geometry.width.taps.divide(smaller(first + turn * teams, taps - 1));
                values[turn] = static_cast<const T*>(problem.filter.data)[problem.filter.offset({filter, row, column})];
            }
            CW_UNROLL
            for (int turn = 0; turn < batch; ++turn) {
                const int tap = first + turn * teams;
                if (tap < taps) weights[tap][channel / Run::length][channel % Run::length] = widen(values[turn]);
            }
        }
        block_sync();
    }
};

template <class T>
struct DepthwiseConv : KernelDefaults {
    using Arch = AnyChip;
    using Params = Problem;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 2;
    using SharedStorage = DepthwiseWeights;
    static constexpr int runs = DepthwiseWeights::runs, channels = DepthwiseWeights::channels;
    static constexpr int strip = 4;

    static CW_HOST_DEVICE int strips_a_row(const Params& params) {
        return divide_up(params.epilogue.geometry.width.outputs.value, strip);
    }
    static int64_t blocks(const Params& params) {
        const int64_t strips = params.images * params.epilogue.geometry.height.outputs.value * strips_a_row(params);
        return divide_up(strips, threads / runs) * divide_up(params.groups, channels);
    }

    // There are fewer than 2^30 pixels and blocks.
    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const auto& [height, width] = params.epilogue.geometry;
        const int slices = divide_up(params.groups, channels);
        const int first_channel = static_cast<int>(block) % slices * channels;
        shared.stage<T, threads>(params, first_channel);

        const int run = thread_index() % runs;
        const int channel = first_channel + run * Run::length;
        const int number = static_cast<int>(block) / slices * (threads / runs) + thread_index() / runs;
        const auto [image, row] = height.outputs.divide(number / strips_a_row(params));
        const int first_column = number % strips_a_row(params) * strip;
        if (channel >= params.groups || image >= params.images) return;

        Run::Values sums[strip] = {};
        const Axis::Range rows = height.taps_inside(row);
        for (int tap_row = rows.begin; tap_row < rows.end; ++tap_row) {
            const T* line = static_cast<const T*>(params.x.data) +
                            params.x.offset({image, height.input_of(row, tap_row), 0}) + channel;
            for (int tap = 0; tap < width.taps.value; ++tap) {
                add_tap(params, line, first_column, tap, shared.weights[tap_row * width.taps.value + tap][run], sums);
            }
        }

        CW_NO_UNROLL
        for (int column = first_column; column < smaller(first_column + strip, width.outputs.value); ++column) {
            params.epilogue.write({image, row, column}, channel, Run::length, as_sums(sums[0]));
            CW_UNROLL
            for (int next = 1; next < strip; ++next) sums[next - 1] = sums[next];
        }
    }

  private:
    using Stored = Vector<T, Run::length>;

    static CW_DEVICE Run::Values as_sums(Run::Values values) {
        if constexpr (sizeof(T) == 1) {
            CW_UNROLL
            for (float& value : values.values) value = bit_cast<float>(static_cast<int32_t>(value));
        }
        return values;
    }

    // All four loads are in flight before the first is used.
    static CW_DEVICE void add_tap(const Params& params, const T* line, int first_column, int tap, Run::Values weights,
                                  Run::Values (&sums)[strip]) {
        const Axis& width = params.epilogue.geometry.width;
        const auto zero_point = static_cast<float>(params.x_zero_point);
        Stored values[strip];
        bool inside[strip];
        CW_UNROLL
        for (int pixel = 0; pixel < strip; ++pixel) {
            const int column = width.input_of(smaller(first_column + pixel, width.outputs.value - 1), tap);
            inside[pixel] = width.has(column);
            values[pixel] = load_constant<Stored>(line + (inside[pixel] ? column : 0) * params.x.column_stride);
        }
        CW_UNROLL
        for (int pixel = 0; pixel < strip; ++pixel) {
            if (!inside[pixel]) continue;
            CW_UNROLL
            for (int index = 0; index < Run::length; ++index) {
                const float value = widen(values[pixel][index]);
                sums[pixel][index] += (sizeof(T) == 1 ? value - zero_point : value) * weights[index];
            }
        }
    }
};

} // namespace cw::conv
