// Sequences and their states, as the recurrences and the convolution take them.
#pragma once

#include "hardening/draw.hpp"

namespace hardening {

// Distinct slots of a pool, of which some are padding or outside it.
inline void slots(Draw& draw, int64_t sequences, std::string_view pool_key) {
    const int64_t pool = draw.set(pool_key, sequences + draw.integer(0, 2));
    std::vector<int64_t> chosen = draw.shuffled(pool);
    chosen.resize(sequences);
    for (int64_t& slot : chosen) {
        if (draw.chance(0.15)) slot = draw.chance(0.5) ? -1 : pool;
    }
    draw.list("state_slots", chosen);
    draw.sometimes("padding_slot", "0|1");
}

// Whole rows, padded rows or packed sequences, and where their states are. Returns whether they have initial ones.
inline bool sequences(Draw& draw, int64_t length, std::string_view pool_key, int64_t* drawn_count = nullptr) {
    const std::string_view kind = draw.pick("whole|whole|padded|packed");
    const int64_t count = kind == "packed" ? draw.integer(0, 5) : draw.batch("batch", 3);
    if (drawn_count != nullptr) *drawn_count = count;
    if (kind == "padded") draw.list("lengths", draw.integers(count, 0, length));
    if (kind == "packed") {
        draw.add("batch=1");
        draw.starts("sequence_starts", count, length);
    }
    if (draw.chance(0.3)) slots(draw, count, pool_key);
    if (!draw.flag("initial_state")) return false;
    if (draw.chance(0.4)) draw.list("has_initial_state", draw.integers(count, 0, 1));
    return true;
}

// Now and then, states to save in a pool of their own: after each token, or after some, of which a few are out of
// order. The pool is as large as the other, so the slots past it are skipped. Returns whether there are any.
inline bool saves(Draw& draw, int64_t sequences) {
    if (sequences == 0 || !draw.chance(0.3)) return false;
    const int64_t columns = draw.integer(1, 3);
    draw.list("saved_slots", draw.shuffled(sequences * columns));
    if (draw.chance(0.3)) return true;
    std::vector<int64_t> tokens = draw.integers(sequences * columns, 0, 20);
    for (int64_t index = 0; index < std::ssize(tokens); ++index) tokens[index] += index % columns * 16;
    draw.list("saved_tokens", tokens);
    return true;
}

} // namespace hardening
