// Blocks share a token's rows: its keys', its values' and its queries'. A thread takes `Length` neighbours of one.
#include "dispatch/rates.hpp"
#include "ops/attention/append/problem.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "platform/numbers/float8_instructions.hpp"
#include "tile/architecture.hpp"

namespace cw::attention {

template <int Length>
struct AppendKernel : KernelDefaults {
    using Arch = AnyChip;
    using Params = Append;
    using Values = Vector<float, Length>;
    static constexpr int threads = 256;

    static CW_HOST_DEVICE int runs_of(const View& view, int heads) { return heads * (view.first.columns / Length); }
    static CW_HOST_DEVICE int blocks_a_token(const Append& problem) {
        const int runs = runs_of(problem.k, problem.key_heads) + runs_of(problem.v, problem.key_heads) +
                         runs_of(problem.q, problem.heads);
        return larger(divide_up(runs, threads), 1);
    }
    static CW_HOST_DEVICE int64_t blocks(const Append& problem) {
        return larger(problem.token_count() * blocks_a_token(problem), divide_up<int64_t>(problem.batches, threads));
    }

    static CW_DEVICE void run(const Append& problem, SharedStorage& /*shared*/, int64_t block) {
        admit_next_launch();
        const int64_t thread = block * threads + thread_index();
        if (thread < problem.batches) finish_sequence(problem, static_cast<int>(thread));
        const int64_t index = block / blocks_a_token(problem);
        if (index >= problem.token_count()) return;
        const Token token = locate(problem, static_cast<uint32_t>(index));
        if (token.sequence < 0) return;
        int run = static_cast<int>(block - index * blocks_a_token(problem)) * threads + thread_index();
        if (run == 0) add_to_counter(problem.bad_count, token.is_bad ? 1 : 0);

        const int key_runs = runs_of(problem.k, problem.key_heads), value_runs = runs_of(problem.v, problem.key_heads);
        if (run < key_runs) return append(problem, token, problem.k, problem.k_cache, problem.k_scale, run, true);
        run -= key_runs;
        if (run < value_runs) return append(problem, token, problem.v, problem.v_cache, problem.v_scale, run, false);
        run -= value_runs;
        if (run >= runs_of(problem.q, problem.heads)) return;
        const auto [head, column] = split(problem.q, run);
        const Matrix row = problem.q.of(token.batch, head).from(token.row);
        // A query with no position is still written, unturned.
        const int64_t position = has_position(problem, token.query_position) ? token.query_position : -1;
        problem.q_out.of(token.batch, head).floats_at(token.row, column).write(turned(problem, row, column, position));
    }

  private:
    struct Token {
        int batch; // and row, of the tensors
        int row;
        int sequence; // negative if it has none
        int64_t position;
        int64_t query_position;
        int page;
        int page_row;
        bool is_written;
        bool is_bad;
    };

    struct RunPlace {
        int head;
        int column;
    };

    static CW_DEVICE RunPlace split(const View& view, unsigned run) {
        const unsigned runs = view.first.columns / Length;
        return {static_cast<int>(run / runs), static_cast<int>(run % runs * Length)};
    }

    static CW_DEVICE bool has_position(const Append& problem, int64_t position) {
        return !problem.cos.present() || in_range<int64_t>(position, problem.cos.rows);
    }

    static CW_DEVICE void finish_sequence(const Append& problem, int sequence) {
        int64_t bad = problem.tokens.is_clamped(sequence) ? 1 : 0;
        CW_NO_UNROLL
        for (int head = 0; head < problem.key_heads && problem.bad_count != nullptr; ++head) {
            bad += is_usable_scale(scale_in(problem.k_scale, sequence, head)) ? 0 : 1;
            bad += is_usable_scale(scale_in(problem.v_scale, sequence, head)) ? 0 : 1;
        }
        add_to_counter(problem.bad_count, bad);
        if (problem.new_lengths == nullptr) return;
        const int64_t length = int64_t{problem.lengths.at(sequence)} + problem.tokens.of(sequence).length;
        problem.new_lengths[sequence] = static_cast<int32_t>(smaller<int64_t>(length, INT32_MAX));
    }

    // The last sequence that starts at this row or before it.
    static CW_DEVICE int sequence_at(const Append& problem, int row) {
        int low = 0;
        CW_NO_UNROLL
        for (int count = problem.batches; count > 1; count -= count / 2)
            low += problem.tokens.starts.at(low + count / 2) <= row ? count / 2 : 0;
        return low;
    }

    static CW_DEVICE Token locate(const Append& problem, uint32_t index) {
        Token token{static_cast<int>(index / problem.tokens.rows), static_cast<int>(index % problem.tokens.rows)};
        token.sequence = problem.tokens.packed() ? sequence_at(problem, token.row) : token.batch;
        const Span span = problem.tokens.of(token.sequence);
        const int within = token.row - span.first;
        if (!in_range(within, span.length)) return {.sequence = -1};

        const int64_t length = problem.lengths.present() ? problem.lengths.at(token.sequence) : 0;
        const auto position_at = [&](int offset) CW_INLINE_LAMBDA {
            return problem.positions.present() ? problem.positions.at(span.first + offset, token.batch)
                                               : length + offset;
        };
        token.position = position_at(within);
        token.query_position = problem.queries_together ? position_at(0) : token.position;

        const int64_t place = problem.slots.present() ? problem.slots.at(token.row, token.batch) : length + within;
        bool has_place = in_range(place, problem.capacity) && (length >= 0 || problem.slots.present());
        if (has_place && problem.slots.present()) {
            token.page = static_cast<int>(place / problem.k_cache.first.rows);
            token.page_row = static_cast<int>(place % problem.k_cache.first.rows);
        } else if (has_place) {
            token.page = problem.pages.page_of(token.sequence, static_cast<int>(place));
            token.page_row = problem.pages.row_of(static_cast<int>(place));
            has_place = problem.pages.has(token.page);
        }
        token.is_written = has_place && has_position(problem, token.position);
        token.is_bad = !token.is_written && !(problem.slots.present() && place == -1);
        return token;
    }

    // A negative position turns nothing.
    static CW_DEVICE Values turned(const Append& problem, const Matrix& row, int column, int64_t position) {
        Values values = row.floats_at(0, column).read<Length>();
        const int pairs = problem.cos.columns;
        if (position < 0 || column >= 2 * pairs) return values;
        const auto angles = [&]<int Count>(int first) CW_INLINE_LAMBDA {
            return Vector<Vector<float, Count>, 2>{
                problem.cos.floats_at(static_cast<int>(position), first).read<Count>(),
                problem.sin.floats_at(static_cast<int>(position), first).read<Count>()};
        };
        if (Length > 1 && problem.interleaved) {
            const auto both = angles.template operator()<divide_up(Length, 2)>(column / 2);
            const Values own = values;
            CW_UNROLL
            for (int index = 0; index < Length; ++index) {
                const float other = own[(index ^ 1) % Length];
                values[index] =
                    own[index] * both[0][index / 2] + (index % 2 == 0 ? -other : other) * both[1][index / 2];
            }
            return values;
        }
        const bool is_second = problem.interleaved ? column % 2 == 1 : column >= pairs;
        const int distance = problem.interleaved ? 1 : pairs;
        const Values others = row.floats_at(0, column + (is_second ? -distance : distance)).read<Length>();
        const auto both =
            angles.template operator()<Length>(problem.interleaved ? column / 2 : column - (is_second ? pairs : 0));
        CW_UNROLL
        for (int index = 0; index < Length; ++index)
            values[index] =
                values[index] * both[0][index] + (is_second ? others[index] : -others[index]) * both[1][index];
        return values;
    }

    static CW_DEVICE void append(const Append& problem, const Token& token, const View& source, const View& cache,
                                 const View& scales, int run, bool turns) {
        if (!token.is_written) return;
        const auto [head, column] = split(source, run);
        Values values =
            turned(problem, source.of(token.batch, head).from(token.row), column, turns ? token.position : -1);
        const Matrix place = cache.of(token.page, head).from(token.page_row, column);
        if (!is_float8(place.dtype)) return place.floats_at(0).write(values);

        const float scale = scale_in(scales, token.sequence, head);
        CW_UNROLL
        for (float& value : values.values) value /= scale;
        if constexpr (Length == 1) {
            store(place.data, static_cast<uint8_t>(Float8Format::of(place.dtype).encode(values[0])));
        } else {
            store(place.data, encode_float8(place.dtype, values));
        }
    }
};

namespace {

template <int Length>
struct AppendRow {
    using Kernel = AppendKernel<Length>;
    using Arch = AnyChip;

    static Offer assess(const Device& device, const Append& problem) {
        for (const Matrix& matrix : {problem.q.first, problem.k.first, problem.v.first, problem.q_out.first,
                                     problem.k_cache.first, problem.v_cache.first, problem.cos, problem.sin}) {
            if (Length > 1 && matrix.present() && !matrix.has_chunks)
                return Offer::refuse("it needs contiguous, aligned rows of a multiple of 8");
        }
        const double bytes = 4.0 * static_cast<double>(AppendKernel<1>::blocks(problem)) * Kernel::threads;
        return Offer::accept(launch_cost + (Length > 1 ? 1 : 3) * bytes / rates_of(device).memory_bytes);
    }

    static void launch(const Queue& queue, const Append& problem, void* /*workspace*/) {
        cw::launch<Kernel>(queue, {Kernel::blocks(problem)}, problem);
    }
};

} // namespace

void add_append_instances(Table<Append>& table) {
    table.add<AppendRow<8>>("aligned");
    table.add<AppendRow<1>>("general");
}

} // namespace cw::attention
