// Between the two phases of a split walk. A block takes a few rows of one head's state through its sequence's segments,
// a thread for each key, in f32.
#include "ops/recurrent/walk/walk.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::recurrent {

struct ChainKernel : KernelDefaults {
    using Arch = AnyChip;
    using Params = Walk;
    static constexpr int threads = CW_RECURRENT_MAX_SIZE;
    static constexpr int rows = 4;
    using Rows = Vector<float, rows>;

    struct SharedStorage {
        Rows state[threads];
    };

    static CW_HOST_DEVICE int row_blocks(const Walk& walk) { return divide_up(walk.value_size, rows); }

    static CW_DEVICE void run(const Walk& walk, SharedStorage& shared, int64_t block) {
        const int first_row = static_cast<int>(block % row_blocks(walk)) * rows;
        const auto head = static_cast<int>(block / row_blocks(walk) % walk.heads);
        const auto index = static_cast<int>(block / row_blocks(walk) / walk.heads);
        const Sequence sequence = walk.sequences[index];
        const Intervals& intervals = walk.segments.intervals;
        const auto count = static_cast<int>(divide_up(sequence.tokens.length, intervals.length));
        if (!sequence.slot.live || count < 2) return;
        const int first = intervals.first_of(walk.sequences, index, static_cast<int>(sequence.tokens.first));
        const int key = thread_index();
        const int held = key < walk.key_size ? within_tile(walk.value_size - first_row, rows) : 0;

        Rows state{};
        if (held > 0 && walk.first.present() && (walk.reverse || sequence.continues)) {
            const Matrix initial = walk.first.of(walk.reverse ? index : sequence.slot.index, head);
            state =
                initial.floats_at(first_row, key).gather<rows>(initial.row_bytes / float_bytes(initial.dtype), held);
        }
        CW_NO_UNROLL
        for (int done = 0; done < count; ++done) {
            const int segment = first + (walk.reverse ? count - 1 - done : done);
            const Matrix summary = walk.segments.summaries.of(segment, head);
            const bool is_last = done == count - 1;
            Rows next{};
            CW_UNROLL
            for (int row = 0; row < rows; ++row) {
                if (row >= held) continue;
                if (!is_last) next[row] = load<float>(summary.at(first_row + row, key));
                store(summary.at(first_row + row, key), state[row]);
            }
            if (is_last) return;
            const float decay = walk.segments.decays[int64_t{segment} * walk.heads + head];
            if (!(decay < 0)) carry(walk, shared, summary, decay, state, next);
            state = next;
        }
    }

  private:
    static CW_DEVICE void carry(const Walk& walk, SharedStorage& shared, const Matrix& summary, float decay,
                                const Rows& state, Rows& next) {
        const auto add = [&](const Rows& values, float factor) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int row = 0; row < rows; ++row) next[row] += values[row] * factor;
        };
        if (!walk.corrects()) return add(state, decay);
        constexpr int together = 32;
        const Matrix transition = summary.from(walk.value_slabs() * slab_lines);
        shared_sync();
        shared.state[thread_index()] = state;
        shared_sync();
        CW_NO_UNROLL
        for (int first = 0; first < walk.key_size && thread_index() < walk.key_size; first += together) {
            float factors[together];
            CW_UNROLL
            for (int row = 0; row < together; ++row)
                factors[row] =
                    first + row < walk.key_size ? load<float>(transition.at(first + row, thread_index())) : 0;
            CW_UNROLL
            for (int row = 0; row < together; ++row) add(shared.state[first + row], factors[row]);
        }
    }
};

void chain_segments(const Queue& queue, const Walk& walk) {
    launch<ChainKernel>(queue, {walk.sequences.count() * walk.heads * ChainKernel::row_blocks(walk)}, walk);
}

} // namespace cw::recurrent
