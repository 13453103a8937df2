// Depthwise filters of the usual widths. A thread sums eight channels of seven neighbouring pixels, and loads and
// widens each input of a row once for all the taps that meet it. Images are mostly multiples of seven wide.
#pragma once

#include "ops/conv/depthwise_kernel.hpp"
#include "platform/numbers/quad.hpp"

namespace cw::conv {

struct SlidingParams {
    Problem problem;
    int walkers; // blocks of one slice of the channels, which take its strips in turn
};

template <class T, int Taps, int Stride>
struct SlidingDepthwise : KernelDefaults {
    using Arch = AnyChip;
    using Params = SlidingParams;
    using SharedStorage = DepthwiseWeights;
    static constexpr int threads = 128;
    static constexpr int resident_blocks = 3;
    static constexpr int strip = 7;
    static constexpr int block_strips = threads / DepthwiseWeights::runs;
    static constexpr int inputs = (strip - 1) * Stride + Taps;

    static CW_HOST_DEVICE int strips_a_row(const Problem& problem) {
        return divide_up(problem.epilogue.geometry.width.outputs.value, strip);
    }
    static CW_HOST_DEVICE int strips(const Problem& problem) {
        return static_cast<int>(problem.images) * problem.epilogue.geometry.height.outputs.value *
               strips_a_row(problem);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Problem& problem = params.problem;
        const auto& [height, width] = problem.epilogue.geometry;
        const int slices = divide_up(problem.groups, DepthwiseWeights::channels);
        const int first_channel = static_cast<int>(block) % slices * DepthwiseWeights::channels;
        shared.stage<T, threads>(problem, first_channel);

        const int run = thread_index() % DepthwiseWeights::runs, channel = first_channel + run * Run::length;
        if (channel >= problem.groups) return;
        CW_NO_UNROLL
        for (int number = static_cast<int>(block) / slices * block_strips + thread_index() / DepthwiseWeights::runs;
             number < strips(problem); number += params.walkers * block_strips) {
            const auto [image, row] = height.outputs.divide(number / strips_a_row(problem));
            const int first_column = number % strips_a_row(problem) * strip;
            Run::Values sums[strip] = {};
            const Axis::Range rows = height.taps_inside(row);
            CW_NO_UNROLL
            for (int tap_row = rows.begin; tap_row < rows.end; ++tap_row) {
                const Pixel first{image, height.input_of(row, tap_row), width.input_of(first_column)};
                add_row(problem, first, channel, &shared.weights[tap_row * Taps][run], sums);
            }
            write(problem.epilogue, {image, row, first_column}, channel, sums);
        }
    }

  private:
    static CW_DEVICE void add_row(const Problem& problem, Pixel first, int channel, const Run::Values* row_weights,
                                  Run::Values (&sums)[strip]) {
        // Opaque, or each input's address and test would be kept in registers from row to row.
        first.column = opaque(first.column);
        const T* pixel = static_cast<const T*>(problem.x.data) + problem.x.offset(first) + channel;
        const auto width = static_cast<unsigned>(problem.epilogue.geometry.width.inputs);
        Chunk stored[inputs];
        CW_UNROLL
        for (int input = 0; input < inputs; ++input, pixel += problem.x.column_stride)
            stored[input] = static_cast<unsigned>(first.column + input) < width ? load_constant<Chunk>(pixel) : Chunk{};
        // Half of the channels at a time, for the registers of their weights.
        CW_UNROLL
        for (int half = 0; half < 2; ++half) {
            Quad weights[Taps];
            CW_UNROLL
            for (int tap = 0; tap < Taps; ++tap)
                weights[tap] = load<Quad>(&row_weights[tap * DepthwiseWeights::runs][4 * half]);
            CW_UNROLL
            for (int input = 0; input < inputs; ++input) {
                const Quad values = to_floats(bit_cast<Vector<Vector<T, 4>, 2>>(stored[input])[half]);
                CW_UNROLL
                for (int output = 0; output < strip; ++output) {
                    const int tap = input - output * Stride;
                    if (tap < 0 || tap >= Taps) continue;
                    CW_UNROLL
                    for (int index = 0; index < 4; ++index)
                        sums[output][4 * half + index] += values[index] * weights[tap][index];
                }
            }
            // Or AMD's compiler puts the arithmetic off, and holds both halves widened.
            CW_UNROLL
            for (int index = 0; index < 4 * strip; ++index) {
                float& sum = sums[index / 4][4 * half + index % 4];
                sum = opaque(sum);
            }
            schedule_fence();
        }
    }

    // The epilogue's own `write` would take as many instructions as the sums of a 3 x 3 filter.
    static CW_DEVICE void write(const ConvEpilogue& epilogue, Pixel first, int channel, Run::Values (&sums)[strip]) {
        auto& all = reinterpret_cast<Vector<float, strip * Run::length>&>(sums);
        if (epilogue.float_bias.dtype != CW_NONE) {
            const auto biases = (epilogue.float_bias + channel * epilogue.float_bias_stride)
                                    .template gather<Run::length>(epilogue.float_bias_stride, Run::length);
            CW_UNROLL
            for (int index = 0; index < strip * Run::length; ++index) all[index] += biases[index % Run::length];
        }
        activate(epilogue.activation, all);
        T* pixel = static_cast<T*>(epilogue.y.data) + epilogue.y.offset(first) + channel;
        CW_UNROLL
        for (int output = 0; output < strip; ++output, pixel += epilogue.y.column_stride) {
            if (first.column + output < epilogue.geometry.width.outputs.value)
                store(pixel, from_floats<T>(sums[output]));
        }
    }
};

} // namespace cw::conv
