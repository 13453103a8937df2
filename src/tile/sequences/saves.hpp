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
    bool pool_has_initial_states, pool_has_last_states;

    // The first one from `column` on that lies after `token`. If there is none, its token is never reached.
    [[nodiscard]] CW_DEVICE Save after(int64_t sequence, int64_t token, int column = 0) const {
        CW_NO_UNROLL
        for (; column < columns; ++column) {
            const Save save = at(sequence, column);
            if (save.slot != padding && in_range(save.slot, pool_size) && save.token > token) return save;
        }
        return {columns, INT64_MAX, 0};
    }

    // As Sequences::count_bad, for the sequences that it does not count. Whole waves call it, and 32 lanes share each
    // sequence's comparisons with all the others.
    CW_DEVICE void count_bad(const Sequences& sequences, int64_t* counter, int64_t thread, int64_t threads) const {
        if (counter == nullptr || columns == 0) return;
        const auto lane = static_cast<int>(thread % lanes);
        CW_NO_UNROLL
        for (int64_t index = thread / lanes; index / 2 * 2 < sequences.count(); index += threads / lanes) {
            const int found = lane_sum<lanes>(index < sequences.count() && is_bad(sequences, index, lane) ? 1 : 0);
            if (found != 0 && lane == 0 && !sequences.is_bad(index)) add_to_counter(counter, 1);
        }
    }

  private:
    static constexpr int lanes = 32;

    // Whether a save that is not padding is left out, for its slot or its token, or has a slot that is in other use.
    [[nodiscard]] CW_DEVICE bool is_bad(const Sequences& sequences, int64_t index, int lane) const {
        const Sequence sequence = sequences[index];
        int64_t before = 0;
        CW_NO_UNROLL
        for (int column = 0; column < columns && sequence.slot.live; ++column) {
            const Save save = at(index, column);
            if (save.slot == padding || save.slot < 0 || !is_meant(sequence, column)) continue;
            if (save.slot >= pool_size || save.token <= before || save.token > sequence.tokens.length) return true;
            before = save.token;
            CW_NO_UNROLL
            for (int64_t other = lane; other < sequences.count(); other += lanes) {
                if (collides(sequences, other, save, other == index)) return true;
            }
        }
        return false;
    }

    // A sequence may save over the state that it starts from, and may save its last state where that goes anyway.
    [[nodiscard]] CW_DEVICE bool collides(const Sequences& sequences, int64_t other, const Save& save,
                                          bool is_own) const {
        int column = 0; // its first that names the slot
        CW_NO_UNROLL
        while (column < columns && (slots.at(column, other) != save.slot || (is_own && column == save.column)))
            ++column;
        const bool is_its_state = sequences.slots.of(other).index == save.slot;
        if (column == columns && !is_its_state) return false;
        const Sequence user = sequences[other];
        const bool reads = pool_has_initial_states && user.continues && !is_own;
        const bool writes = pool_has_last_states && !(is_own && save.token == user.tokens.length);
        return user.slot.live && ((column < columns && is_meant(user, column)) || (is_its_state && (reads || writes)));
    }

    // Without `tokens`, the columns past a sequence's end are unused.
    [[nodiscard]] CW_DEVICE bool is_meant(const Sequence& sequence, int column) const {
        return tokens.present() || column < sequence.tokens.length;
    }

    [[nodiscard]] CW_DEVICE Save at(int64_t sequence, int column) const {
        return {column, tokens.present() ? tokens.at(column, sequence) : column + 1, slots.at(column, sequence)};
    }
};

} // namespace cw
