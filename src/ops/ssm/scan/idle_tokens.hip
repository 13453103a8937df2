// Tokens that no scan visits: past a row's length, outside all packed sequences, or in a skipped one.
#include "ops/ssm/scan/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::ssm {

// A line is the tokens of one channel, or of one state of one group. A block takes some lines of one sequence.
struct ClearIdleKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int block_lines = 256;

    struct Params {
        Sequences sequences;
        Field field;
        int64_t lines;
        int states; // 0 if the lines are channels
        int64_t* bad_count;

        [[nodiscard]] CW_HOST_DEVICE int64_t line_blocks() const { return divide_up(lines, block_lines); }
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Sequences& sequences = params.sequences;
        const int64_t index = block / params.line_blocks();
        const int64_t first_line = block % params.line_blocks() * block_lines;
        if (index == sequences.count()) { // one more item, for both ends of a packed row
            const auto& [starts, lengths, tokens, longest] = sequences.tokens;
            clear(params, 0, first_line, {0, clamped(starts.at(0), 0, tokens)});
            clear(params, 0, first_line, {clamped(starts.at(index), 0, tokens), tokens});
            return;
        }
        const Sequence sequence = sequences[index];
        clear(params, sequence.row, first_line,
              {sequence.slot.live ? sequence.tokens.end() : sequence.tokens.first,
               sequences.tokens.packed() ? sequence.tokens.end() : sequences.tokens.rows});
        if (params.bad_count != nullptr && first_line == 0 && thread_index() == 0) {
            add_to_counter(params.bad_count, sequences.is_bad(index) ? 1 : 0);
        }
    }

    static CW_DEVICE void clear(const Params& params, int64_t row, int64_t first_line, TokenRange idle) {
        if (idle.first >= idle.end) return;
        const Field& field = params.field;
        const int token_threads = field.token_stride <= 2 ? 32 : 1; // neighbours write neighbours
        const int lines = within_tile(params.lines - first_line, block_lines);
        for (int local = thread_index() / token_threads; local < lines; local += threads / token_threads) {
            const int64_t line = first_line + local;
            Field::Index index{.row = row, .channel = line};
            if (params.states != 0) index = {.row = row, .group = line / params.states, .state = line % params.states};
            CW_NO_UNROLL
            for (index.token = idle.first + thread_index() % token_threads; index.token < idle.end;
                 index.token += token_threads) {
                field.write(index, Complex<float>{}); // a real field's two parts are one element
            }
        }
    }
};

namespace {

void clear(const Queue& queue, const Scan& scan, const Field& field, int64_t lines, int states, int64_t* bad_count) {
    if (!field.present() || !scan.sequences.may_leave_tokens_idle()) return;
    const ClearIdleKernel::Params params{scan.sequences, field, lines, states, bad_count};
    const int64_t items = scan.sequences.count() + (scan.sequences.tokens.packed() ? 1 : 0);
    launch<ClearIdleKernel>(queue, {items * params.line_blocks()}, params);
}

void clear_signal(const Queue& queue, const Scan& scan, const Field& field, int64_t* bad_count = nullptr) {
    clear(queue, scan, field, scan.channels, 0, bad_count);
}

void clear_coefficients(const Queue& queue, const Scan& scan, const Field& field) {
    clear(queue, scan, field, scan.groups * scan.states, scan.states, nullptr);
}

} // namespace

void clear_idle_tokens(const Queue& queue, const ForwardProblem& problem) {
    clear_signal(queue, problem, problem.out, problem.bad_count);
    clear_signal(queue, problem, problem.y);
}

void clear_idle_tokens(const Queue& queue, const BackwardProblem& problem) {
    clear_signal(queue, problem, problem.grad_u, problem.bad_count);
    for (const Field* field : {&problem.grad_delta, &problem.grad_z, &problem.out})
        clear_signal(queue, problem, *field);
    if (problem.b_per_token) clear_coefficients(queue, problem, problem.grad_b);
    if (problem.c_per_token) clear_coefficients(queue, problem, problem.grad_c);
}

} // namespace cw::ssm
