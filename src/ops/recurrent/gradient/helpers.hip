#include "ops/recurrent/gradient/gate_kernels.hpp"
#include "ops/recurrent/runs.hpp"
#include "tile/rows/column_sums.hpp"

namespace cw::recurrent {

// A thread takes a run of one token's values.
struct OutputGateKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;

    struct Params {
        View dout, z, dz, gated;
        int heads, runs;
        int64_t row_runs, row_blocks;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const int64_t row = block / params.row_blocks;
        const int64_t index = (block - row * params.row_blocks) * threads + thread_index();
        if (index >= params.row_runs) return;
        const int64_t line = index / params.runs;
        const auto column = static_cast<int>(index - line * params.runs) * run_length;
        const auto token = static_cast<int>(line / params.heads);
        const auto head = static_cast<int>(line - int64_t{token} * params.heads);
        const Run z = read_run(params.z.of(row, head), token, column);
        Run gradient = read_run(params.dout.of(row, head), token, column);
        Run dz = params.dz.present() ? read_run(params.gated.of(row, head), token, column) : Run{};
        CW_UNROLL
        for (int element = 0; element < run_length; ++element) {
            const Gate gate = gate_of(z[element]);
            dz[element] *= gradient[element] * gate.slope;
            gradient[element] *= gate.value;
        }
        write_run(params.gated.of(row, head), token, column, gradient);
        if (params.dz.present()) write_run(params.dz.of(row, head), token, column, dz);
    }
};

// The gradient of a d that has an entry for each value. A thread takes one of them through one interval.
struct SkipGradientKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 64;

    struct Params {
        Gradient gradient;
        float* terms;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        constexpr int together = 8;
        const Gradient& in = params.gradient;
        const Stretch stretch = Stretch::of(in.sequences, in.states.intervals, static_cast<int>(block / in.heads));
        const auto column_of = [&](const View& view, int token, int value) CW_INLINE_LAMBDA {
            const Matrix matrix = stretch.rows_of(view, static_cast<int>(block % in.heads), token, 0);
            return matrix.floats_at(0, value).gather<together>(matrix.row_bytes / float_bytes(matrix.dtype),
                                                               stretch.end - token);
        };
        for (int value = thread_index(); value < in.value_size; value += threads) {
            float sum = 0;
            CW_NO_UNROLL
            for (int token = stretch.begin; token < stretch.end; token += together) {
                const auto gradients = column_of(in.dout, token, value), inputs = column_of(in.v, token, value);
                CW_UNROLL
                for (int next = 0; next < together; ++next)
                    sum += token + next < stretch.end ? gradients[next] * inputs[next] : 0;
            }
            params.terms[block * in.value_size + value] = sum;
        }
    }
};

// Sums the shares of dq and dk, and takes out their parts along q and k. 32 lanes take one token of one group.
struct PartialSumKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int row_threads = CW_RECURRENT_MAX_SIZE / run_length;

    struct Params {
        Gradient gradient;
        View outs[2];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Gradient& in = params.gradient;
        const auto side = static_cast<int>(block % 2);
        const int64_t line = block / 2 * (threads / row_threads) + thread_index() / row_threads;
        const int64_t token = smaller(line / in.groups, in.tokens() - 1);
        const auto group = static_cast<int>(line % in.groups);
        const int64_t row = token / in.length();
        const auto place = static_cast<int>(token - row * in.length());
        const int column = thread_index() % row_threads * run_length;
        Matrix partials = in.sides[side].out.of(row, group);
        Run sums{};
        for (int share = 0; share < in.shares; ++share, partials.data += in.sides[side].share_bytes) {
            const Run part = read_run(partials, place, column);
            CW_UNROLL
            for (int index = 0; index < run_length; ++index) sums[index] += part[index];
        }
        if (in.normalizes) {
            remove_part_along<row_threads>(sums, read_run((side == 0 ? in.q : in.k).of(row, group), place, column),
                                           in.norms[group * in.tokens() + token][side]);
        }
        if (line < in.tokens() * in.groups) write_run(params.outs[side].of(row, group), place, column, sums);
    }
};

struct ClearIdleKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 128;

    struct Params {
        Sequences sequences;
        View view;
        int heads;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        clear_idle_tokens<threads>(params.sequences, static_cast<int>(block / params.heads), params.view,
                                   static_cast<int>(block % params.heads), 0, CW_RECURRENT_MAX_SIZE);
    }
};

namespace {

template <template <int WaveSize> class Kernel, class... Parts>
void launch_by_waves(const Queue& queue, const Gradient& gradient, const Parts&... parts) {
    const auto launch_if_suited = [&]<class Sized>(Sized) {
        if constexpr (built_for<typename Sized::Arch>) {
            if (queue.device.is(Sized::Arch::targets))
                launch<Sized>(queue, {Sized::blocks(gradient)}, {gradient, parts...});
        }
    };
    launch_if_suited(Kernel<32>{});
    launch_if_suited(Kernel<64>{});
}

FloatMatrix sums_of(const Matrix& matrix, bool is_folded) {
    const int bytes = float_bytes(matrix.dtype);
    return {matrix.data, matrix.dtype, matrix.row_bytes / bytes,
            (is_folded ? matrix.column_bytes : matrix.row_bytes) / bytes};
}

void sum_by_channel(const Queue& queue, const Gradient& in, const float* terms, const Matrix& out) {
    ColumnSums<Gradient, 1>::enqueue(
        queue, {terms, in.states.intervals.count, int64_t{in.heads} * out.columns, {sums_of(out, true)}, out.columns});
}

void sum_parameters(const Queue& queue, const Backward& problem, const Gradient& in, const GateWorkspace& workspace) {
    const bool by_channel = in.rule == Rule::channel_delta;
    const bool by_value = problem.dskip.columns != 1 && problem.dskip.present();
    if (problem.drates.present() || problem.dbias.present() || problem.dskip.present()) {
        ColumnSums<Gradient, 3>::enqueue(
            queue, {workspace.head_terms,
                    in.states.intervals.count,
                    in.heads,
                    {sums_of(problem.drates, false), sums_of(by_channel ? Matrix{} : problem.dbias, false),
                     sums_of(by_value ? Matrix{} : problem.dskip, false)}});
    }
    if (by_channel && problem.dbias.present()) sum_by_channel(queue, in, in.bias_terms, problem.dbias);
    if (!by_value) return;
    launch<SkipGradientKernel>(queue, {int64_t{in.states.intervals.count} * in.heads}, {in, workspace.skip_terms});
    sum_by_channel(queue, in, workspace.skip_terms, problem.dskip);
}

} // namespace

void clear_idle(const Queue& queue, const Sequences& sequences, const View& view, int heads) {
    if (view.present() && sequences.may_leave_tokens_idle() && (sequences.count() > 0 || sequences.tokens.packed()))
        launch<ClearIdleKernel>(queue, {std::max<int64_t>(sequences.count(), 1) * heads}, {sequences, view, heads});
}

void differentiate_gate(const Queue& queue, const Backward& problem, const View& gated) {
    const int runs = divide_up(problem.value_size, run_length);
    const int64_t row_runs = int64_t{problem.length()} * problem.heads * runs;
    const int64_t row_blocks = divide_up(row_runs, OutputGateKernel::threads);
    launch<OutputGateKernel>(queue, {problem.batch * row_blocks},
                             {problem.dout, problem.z, problem.dz, gated, problem.heads, runs, row_runs, row_blocks});
}

void sum_exponents(const Queue& queue, const Gradient& gradient) {
    launch_by_waves<ExponentSumKernel>(queue, gradient);
}

void finish_gradients(const Queue& queue, const Backward& problem, const Gradient& gradient,
                      const GateWorkspace& workspace) {
    launch_by_waves<GateGradientKernel>(queue, gradient, workspace, problem.dbeta);
    if (problem.heads > 0) sum_parameters(queue, problem, gradient, workspace);
    if (gradient.has_partials) {
        launch<PartialSumKernel>(queue,
                                 {2 * divide_up(problem.tokens() * problem.groups * PartialSumKernel::row_threads,
                                                PartialSumKernel::threads)},
                                 {gradient, {problem.dq, problem.dk}});
    }
    for (const View* view : {&problem.dq, &problem.dk}) clear_idle(queue, problem.sequences, *view, problem.groups);
    for (const View* view : {&problem.dz, &problem.dgate, &problem.dbeta})
        clear_idle(queue, problem.sequences, *view, problem.heads);
}

} // namespace cw::recurrent
