// Which tiles a block takes, and which of their scores are visible.
//
// A block owns some lines of the score matrix and walks along the other side: it owns queries in the forward pass
// and for dQ, and keys for dK and dV.
#pragma once

#include "ops/attention/problem.hpp"
#include "platform/device/instructions.hpp"

namespace cw::attention {

// For a span that all lanes of a wave have read from memory, so that it may live in scalar registers.
CW_DEVICE Span uniform(const Span& span) {
    return {wave_uniform(span.first), wave_uniform(span.length), wave_uniform(span.room)};
}

// A thread takes the sequences from `first` on, `step` apart.
CW_DEVICE void count_clamped(const Inputs& in, int64_t first, int64_t step) {
    if (in.bad_count == nullptr) return;
    int64_t count = 0;
    CW_NO_UNROLL
    for (int64_t batch = first; batch < in.batches; batch += step) {
        count += in.queries.is_clamped(static_cast<int>(batch)) ? 1 : 0;
        count += in.keys.is_clamped(static_cast<int>(batch)) ? 1 : 0;
    }
    add_to_counter(in.bad_count, count);
}

// Every mask is a band: `own` sees `other` if own + low <= other <= own + high, and neither is padding.
struct Band {
    int low;
    int high;
    int diagonal;
    int own_length;
    int other_length;

    template <bool OwnsKeys>
    static CW_DEVICE Band of(const Inputs& in, const Span& queries, const Span& keys) {
        const int diagonal = in.bottom_right ? keys.length - queries.length : 0;
        const int low = diagonal - in.window_left;
        const int high = diagonal + in.window_right;
        if constexpr (OwnsKeys) return {-high, -low, -diagonal, keys.length, queries.length};
        return {low, high, diagonal, queries.length, keys.length};
    }

    // What any of `lines` own lines sees.
    [[nodiscard]] CW_DEVICE Range seen_by(int first, int lines) const {
        const Range seen{larger(first + low, 0), smaller(smaller(first + lines, own_length) + high, other_length)};
        return first < own_length && seen.begin < seen.end ? seen : Range{0, 0};
    }
    // The same, less what the extents of a mask rule out.
    template <bool OwnsKeys>
    [[nodiscard]] CW_DEVICE Range seen_through(const MaskExtents& mask, int batch, int first, int lines) const {
        return mask.narrow<OwnsKeys>(batch, {first, smaller(first + lines, own_length)}, seen_by(first, lines));
    }
    [[nodiscard]] CW_DEVICE bool shows_any(int first, int lines, int first_other, int others) const {
        const Range seen = seen_by(first, lines);
        return first_other < seen.end && first_other + others > seen.begin;
    }
    [[nodiscard]] CW_DEVICE bool shows_all(int first, int lines, int first_other, int others) const {
        return first + lines <= own_length && first + lines - 1 + low <= first_other &&
               first_other + others <= smaller(first + high + 1, other_length);
    }
};

// As count_clamped, and also the bad page numbers and scales. A team of threads shares each sequence.
CW_DEVICE void count_bad_inputs(const Inputs& in, int64_t thread, int64_t threads) {
    if (in.bad_count == nullptr) return;
    count_clamped(in, thread, threads);
    const auto teams = static_cast<uint32_t>(smaller<int64_t>(in.batches, threads));
    const auto members = static_cast<uint32_t>(smaller<int64_t>(threads, INT32_MAX)) / teams;
    if (thread >= int64_t{teams} * members) return;
    const auto member = static_cast<int>(static_cast<uint32_t>(thread) % members);
    int64_t count = 0;
    CW_NO_UNROLL
    for (uint32_t next = static_cast<uint32_t>(thread) / members; next < static_cast<uint32_t>(in.batches);
         next += teams) {
        const auto batch = static_cast<int>(next);
        CW_NO_UNROLL
        for (int64_t head = member; head < in.key_heads; head += members) {
            count += is_usable_scale(scale_in(in.k_scale, batch, static_cast<int>(head))) ? 0 : 1;
            count += is_usable_scale(scale_in(in.v_scale, batch, static_cast<int>(head))) ? 0 : 1;
        }
        if (!in.pages.present()) continue;
        const Span queries = in.queries.of(batch);
        const Range seen = Band::of<false>(in, queries, in.keys.of(batch)).seen_by(0, queries.length);
        const int last = seen.count() == 0 ? -1 : in.pages.page_size.divide(seen.end - 1).quotient;
        CW_NO_UNROLL
        for (int64_t column = int64_t{in.pages.page_size.divide(seen.begin).quotient} + member; column <= last;
             column += members)
            count += in.pages.has(in.pages.at(batch, static_cast<int>(column))) ? 0 : 1;
    }
    add_to_counter(in.bad_count, count);
}

struct Place {
    int batch;
    int head;
    int tile;
};

// The order of a launch's tiles. Heads go in sections whose operands fit in the cache together. Within a section the
// tiles that see the most come first, so that the launch ends on short ones.
struct Order {
    uint32_t tiles;
    uint32_t heads;
    uint32_t batches;
    uint32_t section;
    bool batch_fastest; // neighbours then share a bias that has no batch axis
    bool descending;

    [[nodiscard]] CW_HOST_DEVICE int64_t count() const { return int64_t{tiles} * heads * batches; }
    [[nodiscard]] CW_DEVICE Place at(uint32_t index) const {
        const uint32_t first_pair = index / (section * tiles) * section;
        const uint32_t within = index - first_pair * tiles;
        const uint32_t pairs = smaller(section, heads * batches - first_pair);
        const uint32_t pair = first_pair + within % pairs;
        const uint32_t fastest = batch_fastest ? batches : heads;
        const auto fast = static_cast<int>(pair % fastest);
        const auto slow = static_cast<int>(pair / fastest);
        const auto tile = static_cast<int>(descending ? tiles - 1 - within / pairs : within / pairs);
        return batch_fastest ? Place{fast, slow, tile} : Place{slow, fast, tile};
    }
};

// The backward pass keeps three numbers a query in the workspace. Each sequence is padded to whole tiles there, so
// that they are read with no test.
struct Statistics {
    static constexpr int padding = 128;

    float* origin; // the top score of a row that is far from zero, and 0 for the others
    float* lse;    // of the scores less the origin, to base 2; +inf where no key is visible
    float* delta;  // the product of the rows of O and dO, less the gradient of lse
    int64_t head_stride;

    // The last bit of `lse` says whether there is an origin, so that ordinary tiles need not fetch any.
    static CW_DEVICE float marked(float lse, bool has_origin) {
        return bit_cast<float>((bit_cast<uint32_t>(lse) & ~1U) | (has_origin ? 1U : 0U));
    }
    static CW_DEVICE uint32_t mark_of(float lse) { return bit_cast<uint32_t>(lse) & 1U; }

    [[nodiscard]] CW_DEVICE int64_t index(const Spans& queries, const Span& span, int batch, int head) const {
        const int64_t tile = queries.packed() ? int64_t{span.first / padding} + batch
                                              : int64_t{batch} * divide_up(queries.rows, padding);
        return head * head_stride + tile * padding;
    }
};

} // namespace cw::attention
