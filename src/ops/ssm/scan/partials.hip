// Adds up the backward pass's partial sums.
#include "ops/ssm/scan/partials.hpp"

#include "ops/ssm/scan/general_block.hpp"

namespace cw::ssm {

struct SumParams {
    BackwardProblem problem;
    Partition partition;
    Partials partials;
};

// Eight terms are in flight at a time, and are added in their order.
CW_DEVICE float strided_sum(const float* terms, int64_t count, int64_t stride) {
    constexpr int batch = 8;
    float sum = 0;
    for (int64_t first = 0; first < count; first += batch) {
        float loaded[batch];
        CW_UNROLL
        for (int index = 0; index < batch; ++index) {
            loaded[index] = first + index < count ? load_streaming<float>(terms + (first + index) * stride) : 0;
        }
        CW_UNROLL
        for (const float term : loaded) sum += term;
    }
    return sum;
}

// grad_b and grad_c, over a group's slabs, and then through the norm. A line is the states of one token's b or c.
struct TokenSumKernel : KernelDefaults {
    using Arch = AnyChip;
    using Params = SumParams;
    static constexpr int threads = general_threads;

    struct SharedStorage {
        float values[threads];
        float gradients[threads];
    };

    static CW_HOST_DEVICE int64_t lines(const Scan& scan) { return scan.length() * 2 * scan.parts; }
    static CW_HOST_DEVICE int64_t blocks_in_a_group(const Scan& scan) {
        return divide_up(lines(scan), threads / state_threads(scan.states));
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const BackwardProblem& problem = params.problem;
        const int width = state_threads(problem.states);
        const int64_t matrix = block / blocks_in_a_group(problem);
        const int64_t line = block % blocks_in_a_group(problem) * (threads / width) + thread_index() / width;
        const int64_t token_and_side = problem.parts == 2 ? line / 2 : line;
        const Field::Index index{.row = matrix / problem.groups,
                                 .group = matrix % problem.groups,
                                 .state = thread_index() & (width - 1),
                                 .token = token_and_side / 2};
        const bool is_c = token_and_side % 2 != 0;
        const bool wanted =
            line < lines(problem) && index.state < problem.states && (is_c ? problem.c_per_token : problem.b_per_token);

        const int64_t slabs = params.partition.group_slabs();
        const float* first = params.partials.of_token(problem, params.partition, index.row, index.group * slabs, 0);
        float sum = strided_sum(first + line * problem.states + index.state, wanted ? slabs : 0,
                                lines(problem) * problem.states);
        if (problem.normalizes) {
            const float value = is_c ? problem.c.read_or_zero(index, wanted) : problem.b.read_or_zero(index, wanted);
            sum = through_norm(shared, problem, value, sum, thread_index() - static_cast<int>(index.state));
        }
        if (!wanted) return;
        const int part = static_cast<int>(line - token_and_side * problem.parts);
        const auto write = [&](const Field& field) CW_INLINE_LAMBDA {
            (field.at(index) + part * field.imaginary_stride).write(Vector<float, 1>{sum});
        };
        if (is_c) {
            write(problem.grad_c);
        } else {
            write(problem.grad_b);
        }
    }

    static CW_DEVICE float through_norm(SharedStorage& shared, const Scan& scan, float value, float gradient,
                                        int first_thread) {
        shared.values[thread_index()] = value;
        shared.gradients[thread_index()] = gradient;
        shared_sync();
        const float* values = shared.values + first_thread;
        const float scale =
            rms_scale_of(scan.states, scan.epsilon, [&](int state) CW_INLINE_LAMBDA { return values[state]; });
        float along = 0;
        for (int state = 0; state < scan.states; ++state) {
            along += values[state] * scale * shared.gradients[first_thread + state];
        }
        return scale * (gradient - value * scale * along / static_cast<float>(scan.states));
    }
};

// The gradients of the weights, over sequences and chunks.
struct ChannelSumKernel : KernelDefaults {
    using Arch = AnyChip;
    using Params = SumParams;
    static constexpr int threads = 256;

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const BackwardProblem& problem = params.problem;
        const int floats = Partials::channel_floats(problem);
        const int64_t item = block * threads + thread_index();
        const int64_t channel = item / floats;
        if (channel >= problem.channels) return;
        const float sum = strided_sum(params.partials.by_channel + item,
                                      problem.sequences.count() * params.partition.chunks, problem.channels * floats);

        const int entry = static_cast<int>(item - channel * floats);
        if (entry == floats - 2) return problem.grad_d.write({.channel = channel}, sum);
        if (entry == floats - 1) return problem.grad_delta_bias.write({.channel = channel}, sum);
        const int matrix = entry / problem.parts / problem.states;
        const auto write = [&](const Field& field) CW_INLINE_LAMBDA {
            const AnyFloats element = field.at({.channel = channel, .state = entry / problem.parts % problem.states});
            (element + entry % problem.parts).write(Vector<float, 1>{sum});
        };
        if (matrix == 0) write(problem.grad_a);
        if (matrix == 1 && !problem.b_per_token) write(problem.grad_b);
        if (matrix == 2 && !problem.c_per_token) write(problem.grad_c);
    }
};

void sum_partials(const Queue& queue, const BackwardProblem& problem, const Partition& partition,
                  const Partials& partials) {
    const SumParams params{problem, partition, partials};
    if (Partials::token_floats(problem) != 0) {
        launch<TokenSumKernel>(queue, {problem.batch * problem.groups * TokenSumKernel::blocks_in_a_group(problem)},
                               params);
    }
    launch<ChannelSumKernel>(
        queue, {divide_up(problem.channels * Partials::channel_floats(problem), ChannelSumKernel::threads)}, params);
}

} // namespace cw::ssm
