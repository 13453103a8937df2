// How the decoding kernel shares out a ragged batch, with no plan on the host.
//
// A sequence's lines make tiles, which go `abreast` at a time: a round. The steps of all the rounds are laid end to end
// and cut into equal spans. Each span has a block for every lane: a head of the keys, and one of the tiles abreast. So
// the blocks that read neighbouring memory, or the same, keep in step. A round that a cut crosses leaves partial
// results in slots, and a record from which a second launch adds them in a fixed order.
#pragma once

#include "ops/attention/plan.hpp"

namespace cw::attention {

struct alignas(chunk_bytes) CutRound {
    int batch;
    int round;
    int first_span;
    int parts; // under 2 if there is nothing to add

    // A span has a slot for the round that it continues, and one for the round that it leaves unfinished.
    [[nodiscard]] CW_DEVICE int slot(int part) const { return 2 * (first_span + part) + (part == 0 ? 1 : 0); }
};

struct Deal {
    static constexpr int most_steps = 1 << 29;

    Divisor group;
    int lines; // of a tile
    int keys;  // of a step
    int abreast;
    int lanes;
    int spans;
    int toll;    // the steps that starting a round is worth
    int granule; // of a round's length, so that equal sequences are cut alike
    int most_queries;
    bool has_record_a_sequence; // else one a span
    int record_count;           // 0 if no round can be cut
    CutRound* records;
    Splits slots; // a batch for each, and a head for each lane
    int likely_parts;

    struct Work {
        int rounds;
        int length; // of each, in steps
    };

    [[nodiscard]] CW_HOST_DEVICE int rounds_of(int queries) const {
        return larger<int>(divide_up<unsigned>(group.value * queries, lines * abreast), 1);
    }
    // For a sequence whose queries see these steps between them.
    [[nodiscard]] CW_HOST_DEVICE int length_of(const Inputs& in, int steps) const {
        const int within_window =
            static_cast<int>(static_cast<unsigned>(in.window_left + in.window_right + lines) / keys) + 2;
        return round_up<unsigned>(larger(smaller(steps, within_window) + toll, 1), granule);
    }

    [[nodiscard]] CW_DEVICE Work work_of(const Inputs& in, const Span& queries, const Span& keys_span) const {
        const int steps = Band::of<false>(in, queries, keys_span).seen_by(0, queries.length).tiles(keys).count();
        return {queries.room > most_queries ? 0 : rounds_of(queries.room), length_of(in, steps)};
    }

    // Under a causal mask the last rounds are the longest, so long and short ones take turns.
    [[nodiscard]] CW_DEVICE int first_line(int round, int rounds, int lane) const {
        const int place = round % 2 == 0 ? rounds - 1 - round / 2 : round / 2;
        return (place * abreast + static_cast<int>(static_cast<unsigned>(lane) % abreast)) * lines;
    }
    [[nodiscard]] CW_DEVICE int key_head_of(int lane) const {
        return static_cast<int>(static_cast<unsigned>(lane) / abreast);
    }
};

// Null if it can be dealt. `workspace` may be null when only the size matters.
const char* plan_deal(const Device& device, const Profile& kernel, const Forward& problem, void* workspace, Deal& deal);
void combine_cut_rounds(const Queue& queue, const Forward& problem, const Deal& deal);

} // namespace cw::attention
