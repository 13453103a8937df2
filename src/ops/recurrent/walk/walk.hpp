// A walk carries states through their sequences. The forward pass is one. The backward pass makes one to find the
// states again, and one in reverse, whose state is the gradient of theirs.
#pragma once

#include "ops/recurrent/pieces.hpp"
#include "platform/device/pinned.hpp"
#include "platform/host/device.hpp"

namespace cw::recurrent {

// A state's rows never mix, so a team of four waves takes this many of one head's, and each wave 16. Most blocks are
// one team.
constexpr int slab_lines = 64;
constexpr int walk_waves = 4;

template <int WaveSize>
CW_DEVICE int wave_of_team() {
    return wave_uniform(thread_among<walk_waves * WaveSize>() / WaveSize);
}

// States on entering each interval. In f16 they are scaled to fit.
struct Checkpoints {
    View states; // [interval][head][value][key], padded to whole fragments with zeros
    Intervals intervals;
    float* scales; // [interval][head][slab]: what undoes that
};

// What a walk of the delta rule leaves for the gradients of q and k: a value for each token, in the type of their
// products. In f16 a token's slab is scaled to fit.
struct Kept {
    View values;
    float* scales; // [slab][head][token]: the power of two that undoes that

    [[nodiscard]] CW_DEVICE float* scales_of(const Recurrence& in, int slab, int head) const {
        return scales + (int64_t{slab} * in.heads + head) * in.tokens();
    }
};

// A split walk first finds what each segment does to a state. Those summaries are chained into the state that enters
// each, and the segments are then walked side by side.
enum class Phase : uint8_t { whole, summaries, segments };

struct Segments {
    Intervals intervals;
    // [segment][head][line][key] in f32. The value slabs hold where a state of 0 ends up, and after chaining the state
    // that enters. In the delta rule the slabs after those hold where the identity ends up with no input.
    StateView summaries;
    float* decays; // [segment][head]: SSD's decay over it; negative if the state becomes 0 on the way
};

struct Walk : Recurrence {
    bool reverse;
    Phase phase;
    int slabs;
    View input;            // v, or in reverse the output's gradient
    View out, z;           // in reverse, out is v's gradient
    bool keeps_errors;     // out takes the delta rule's errors, v - S' k, in place of its output
    StateView first, last; // by slot, or in reverse by sequence
    StateView saved_states;
    Saves saves;
    Checkpoints checkpoints;
    Segments segments;
    int64_t* bad_count;

    // The delta rule's, in reverse.
    Kept errors;             // forwards too, if it keeps them
    Kept dv;                 // in f16 only: the caller's may have underflowed
    float* beta_terms;       // [slab][head][token]: beta's gradient
    Vector<float, 2>* norms; // [group][token]: what normalises q, and k

    [[nodiscard]] CW_HOST_DEVICE int value_slabs() const { return divide_up(value_size, slab_lines); }
    [[nodiscard]] CW_HOST_DEVICE int64_t teams() const { return int64_t{segments.intervals.count} * heads * slabs; }
};

// A team's part of a walk.
struct Job : Stretch {
    int segment;
    int head;
    int group;
    int slab;
    // The sequence's first token, and in the last two the team's first value. Every chunk needs them.
    char *gate, *beta, *out, *errors;

    static CW_DEVICE Job of(const Walk& walk, uint32_t team) {
        const uint32_t head_slabs = walk.heads * walk.slabs;
        const auto segment = static_cast<int>(team / head_slabs);
        const uint32_t within = team % head_slabs;
        return of(walk, Stretch::of(walk.sequences, walk.segments.intervals, segment), segment,
                  static_cast<int>(within / walk.slabs), static_cast<int>(within % walk.slabs));
    }

    static CW_DEVICE Job of(const Walk& walk, const Stretch& stretch, int segment, int head, int slab) {
        const auto start_of = [&](const View& view, int column)
                                  CW_INLINE_LAMBDA { return stretch.rows_of(view, head, 0, 0).at(0, column); };
        return {stretch,
                segment,
                head,
                head / walk.group_heads,
                slab,
                start_of(walk.gating.gate, 0),
                start_of(walk.gating.beta, 0),
                start_of(walk.out, slab * slab_lines),
                start_of(walk.errors.values, slab * slab_lines)};
    }

    [[nodiscard]] CW_DEVICE int first_line() const { return slab * slab_lines; }
    [[nodiscard]] CW_DEVICE bool is_last(bool reverse) const { return reverse ? begin == 0 : end == length; }
    // No segment needs the last one's summary.
    [[nodiscard]] CW_DEVICE bool is_walked(const Walk& walk) const {
        return exists && !(walk.phase == Phase::summaries && is_last(walk.reverse));
    }
    // A piece's tokens, and the team's values of them.
    [[nodiscard]] CW_DEVICE Matrix values_of(const View& view, const Piece& piece) const {
        return rows_of(view, head, piece.begin, piece.size).from(0, first_line());
    }

    [[nodiscard]] CW_DEVICE Matrix gates_of(const Walk& walk, const Piece& piece) const {
        return rows_from(gate, walk.gating.gate, piece, 0);
    }
    [[nodiscard]] CW_DEVICE Matrix betas_of(const Walk& walk, const Piece& piece) const {
        return rows_from(beta, walk.gating.beta, piece, 0);
    }
    [[nodiscard]] CW_DEVICE Matrix out_of(const Walk& walk, const Piece& piece) const {
        return rows_from(out, walk.out, piece, first_line());
    }
    [[nodiscard]] CW_DEVICE Matrix errors_of(const Walk& walk, const Piece& piece) const {
        return rows_from(errors, walk.errors.values, piece, first_line());
    }

    // One team of those that share q and k.
    [[nodiscard]] CW_DEVICE bool keeps_norms(const Walk& walk) const {
        return walk.norms != nullptr && slab == 0 && head == group * walk.group_heads;
    }
    [[nodiscard]] CW_DEVICE Vector<float, 2>& norms_at(const Walk& walk, int offset) const {
        return walk.norms[group * walk.tokens() + token_at(walk, offset)];
    }

  private:
    static CW_DEVICE Matrix rows_from(char* start, const View& view, const Piece& piece, int first_column) {
        Matrix matrix = view.first;
        matrix.data = pinned(start + static_cast<uint32_t>(piece.begin) * matrix.row_bytes);
        matrix.rows = piece.size;
        matrix.columns -= first_column;
        return matrix;
    }
};

// Turns the summaries into the state that enters each segment.
void chain_segments(const Queue& queue, const Walk& walk);

} // namespace cw::recurrent
