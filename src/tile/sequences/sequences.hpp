// Which tokens and which state belong to each sequence of a call. Whatever the device's arrays hold, both lie within
// their tensors.
#pragma once

#include "tile/sequences/indices.hpp"
#include "tile/wave.hpp"

namespace cw {

// One sequence's tokens: `length` of them count, and the rest of `room` is padding.
template <class Position>
struct TokenSpan {
    Position first;
    Position length;
    Position room;

    [[nodiscard]] CW_HOST_DEVICE Position end() const { return first + length; }
};

// Sequences have a row each, or with `starts` are packed into one. `lengths` cuts them short.
template <class Array, class Position>
struct TokenSpans {
    Array starts;
    Array lengths;
    Position rows;    // tokens in a row of the tensors
    Position longest; // of one sequence

    [[nodiscard]] CW_HOST_DEVICE bool packed() const { return starts.present(); }
    [[nodiscard]] CW_HOST_DEVICE bool are_ragged() const { return starts.present() || lengths.present(); }

    [[nodiscard]] CW_DEVICE TokenSpan<Position> of(Position sequence) const {
        TokenSpan<Position> span{0, rows, rows};
        if (packed()) {
            span.first = clamped<Position>(starts.at(sequence), 0, rows);
            const Position end = clamped<Position>(starts.at(sequence + 1), 0, rows);
            span.length = span.room = clamped<Position>(end - span.first, 0, longest);
        }
        if (lengths.present()) span.length = clamped<Position>(lengths.at(sequence), 0, span.room);
        return span;
    }

    [[nodiscard]] CW_DEVICE bool is_clamped(Position sequence) const {
        const TokenSpan<Position> span = of(sequence);
        return (packed() && (starts.at(sequence) != span.first || starts.at(sequence + 1) != span.first + span.room)) ||
               (lengths.present() && lengths.at(sequence) != span.length);
    }
};

struct Slot {
    int64_t index;
    bool live; // neither padding nor out of range
};

// Each sequence's place in a pool of states. A negative slot is padding too.
struct Slots {
    Indices indices;
    int64_t count; // of sequences
    int64_t pool_size;
    int64_t padding;
    bool are_written;

    [[nodiscard]] CW_DEVICE Slot of(int64_t sequence) const {
        if (!indices.present()) return {sequence, true};
        const int64_t index = indices.at(sequence);
        return {index, index != padding && in_range(index, pool_size)};
    }

    // Past the pool, or written by a later sequence too, which leaves both results undefined. A caller may look at
    // every `step`th of those only.
    [[nodiscard]] CW_DEVICE bool is_bad(int64_t sequence, int first = 0, int step = 1) const {
        if (!indices.present()) return false;
        const auto [index, live] = of(sequence);
        if (!live) return index != padding && index >= pool_size;
        bool is_shared = false;
        for (int64_t later = sequence + 1 + first; later < count && are_written; later += step)
            is_shared |= indices.at(later) == index;
        return is_shared;
    }

    // By one whole wave.
    template <int WaveSize>
    CW_DEVICE void count_bad(int64_t* counter, int64_t sequence) const {
        const int lane = lane_index<WaveSize>();
        if (lane_sum<WaveSize>(is_bad(sequence, lane, WaveSize) ? 1 : 0) != 0 && lane == 0) add_to_counter(counter, 1);
    }
};

struct Sequence {
    int64_t row; // of the batch
    TokenSpan<int64_t> tokens;
    Slot slot;
    bool continues; // from its initial state
};

// Of a recurrence, which carries a state from one call to the next.
struct Sequences {
    TokenSpans<Indices, int64_t> tokens;
    Slots slots;
    Indices continuing;

    [[nodiscard]] CW_HOST_DEVICE int64_t count() const { return slots.count; }
    // Whether some tokens may belong to no sequence that is computed.
    [[nodiscard]] CW_HOST_DEVICE bool may_leave_tokens_idle() const {
        return tokens.are_ragged() || slots.indices.present();
    }

    [[nodiscard]] CW_DEVICE Sequence operator[](int64_t index) const {
        return {tokens.packed() ? 0 : index, tokens.of(index), slots.of(index),
                !continuing.present() || continuing.is_set(index)};
    }

    [[nodiscard]] CW_DEVICE bool is_bad(int64_t index) const { return tokens.is_clamped(index) || slots.is_bad(index); }

    // Each of a launch's `threads` calls it, and they share out the sequences.
    CW_DEVICE void count_bad(int64_t* counter, int64_t thread, int64_t threads) const {
        if (counter == nullptr) return;
        int64_t bad = 0;
        CW_NO_UNROLL
        for (int64_t index = thread; index < count(); index += threads) bad += is_bad(index) ? 1 : 0;
        add_to_counter(counter, bad);
    }

    // The only sequence that can hold a token: if they are packed, the last that starts at or before it.
    [[nodiscard]] CW_DEVICE int64_t index_at(int64_t row, int64_t token) const {
        if (!tokens.packed()) return row;
        int64_t low = 0;
        for (int64_t high = count(); high - low > 1;) {
            const int64_t middle = low + (high - low) / 2;
            (tokens.starts.at(middle) <= token ? low : high) = middle;
        }
        return low;
    }
};

} // namespace cw
