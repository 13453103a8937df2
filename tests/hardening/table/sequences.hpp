// Sequences and their states, as the scan and the convolution take them.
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
inline bool sequences(Draw& draw, int64_t length, std::string_view pool_key) {
    const std::string_view kind = draw.pick("whole|whole|padded|packed");
    const int64_t count = kind == "packed" ? draw.integer(0, 5) : draw.batch("batch", 3);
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

} // namespace hardening
