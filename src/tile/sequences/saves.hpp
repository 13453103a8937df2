// States that a call keeps from within its sequences: for a prefix cache, or after each draft token.
#pragma once

#include "tile/sequences/sequences.hpp"

namespace cw {

struct Save {
    int column;
    int64_t token; // how many of the sequence's tokens the state has seen
    int64_t slot;
};

struct Saves {
    Indices slots;  // [sequence][column]
    Indices tokens; // likewise; if absent, column k is the state after k + 1 tokens
    int columns;
    int64_t pool_size;
    int64_t padding;

    // The first one from `column` on that lies after `token`. If there is none, its token is never reached.
    [[nodiscard]] CW_DEVICE Save after(int64_t sequence, int64_t token, int column = 0) const {
        CW_NO_UNROLL
        for (; column < columns; ++column) {
            const Save save = at(sequence, column);
            if (save.slot != padding && in_range(save.slot, pool_size) && save.token > token) return save;
        }
        return {columns, INT64_MAX, 0};
    }

    // Whether one that is not padding is left out: its slot is past the pool, or its token is out of order or range.
    [[nodiscard]] CW_DEVICE bool is_bad(int64_t sequence, int64_t length) const {
        int64_t before = 0;
        CW_NO_UNROLL
        for (int column = 0; column < columns; ++column) {
            const Save save = at(sequence, column);
            if (save.slot == padding || save.slot < 0 || (!tokens.present() && column >= length)) continue;
            if (save.slot >= pool_size || save.token <= before || save.token > length) return true;
            before = save.token;
        }
        return false;
    }

    // As Sequences::count_bad, for the sequences that it does not count.
    CW_DEVICE void count_bad(const Sequences& sequences, int64_t* counter, int64_t thread, int64_t threads) const {
        if (counter == nullptr || columns == 0) return;
        CW_NO_UNROLL
        for (int64_t index = thread; index < sequences.count(); index += threads) {
            const Sequence sequence = sequences[index];
            if (sequence.slot.live && is_bad(index, sequence.tokens.length) && !sequences.is_bad(index))
                add_to_counter(counter, 1);
        }
    }

  private:
    [[nodiscard]] CW_DEVICE Save at(int64_t sequence, int column) const {
        return {column, tokens.present() ? tokens.at(column, sequence) : column + 1, slots.at(column, sequence)};
    }
};

} // namespace cw
