// The two problems, as the entry points state them and as kernels receive them.
#pragma once

#include <numbers>
#include <string>

#include "ops/attention/mask_extents.hpp"
#include "ops/attention/pages.hpp"
#include "platform/numbers/float8.hpp"
#include "tile/chained/matrix.hpp"
#include "tile/sequences/sequences.hpp"

namespace cw::attention {

using namespace chained;

// Small enough that positions, and windows around them, add up within 32 bits.
constexpr int most_rows = 1 << 29;
constexpr int largest_size = 576;
// Past this, an f32 that holds a row's top score has too few bits left for the logarithm of the row's total.
constexpr float far_score = 256;
constexpr float log2_e = std::numbers::log2e_v<float>;
constexpr float ln_2 = std::numbers::ln2_v<float>;

using Span = TokenSpan<int>;
using Spans = TokenSpans<PackedIntegers, int>; // the queries or the keys of every sequence

// What a problem may ask of a kernel, beyond a mask and a positive scale.
using Options = uint32_t;
namespace option {
constexpr Options any_scale = 1U << 0;
constexpr Options tiled_bias = 1U << 1;  // of q's type, which passes through shared memory
constexpr Options direct_bias = 1U << 2; // of f32 or bool, which is read where it lies
constexpr Options alibi = 1U << 3;
constexpr Options dropout = 1U << 4;
constexpr Options softcap = 1U << 5;
constexpr Options any_softcap = 1U << 6; // in the backward pass: see ScoreRow::through_cap
constexpr Options pages = 1U << 7;
constexpr Options float8 = 1U << 8;
constexpr Options f32 = 1U << 9;
} // namespace option

struct Dropout {
    uint32_t threshold; // a 16-bit draw below it drops
    float gain;         // of what is kept
    uint64_t seed;
    uint64_t offset;
    const uint64_t* device_seed;
    const uint64_t* device_offset;

    [[nodiscard]] CW_HOST_DEVICE bool active() const { return threshold != 0; }
};

struct SoftCap {
    float cap;     // 0 for none
    float inward;  // scale / cap
    float outward; // cap / scale

    [[nodiscard]] CW_HOST_DEVICE bool active() const { return cap != 0; }
};

// One of the scales of an fp8 cache, as [batch][key head].
CW_DEVICE float scale_in(const View& scales, int batch, int key_head) {
    return scales.present() ? load_constant<float>(scales.of(batch, key_head).data) : 1;
}

// What the forward and the backward pass both start from.
struct Inputs {
    int batches;
    int heads;
    int key_heads;
    int group; // heads that share one of the keys'
    Spans queries;
    Spans keys;
    int window_left; // `most_rows` if unbounded
    int window_right;
    bool bottom_right;
    bool bias_in_tiles; // see option::tiled_bias
    float scale;
    View q;
    View k;
    View v;
    View bias;
    View slopes;
    Dropout dropout;
    int64_t* bad_count; // null if there is none, or nothing to count
    MaskExtents mask;
    // For dK and dV, a group may be cut into parts. Each then counts as a head of those two.
    int group_parts = 1;
    int part_heads;
    SoftCap softcap;
    View sinks;
    PageTable pages;
    View k_scale;
    View v_scale;

    [[nodiscard]] CW_DEVICE int key_head_of(int part) const { return part / group_parts; }
    [[nodiscard]] CW_DEVICE Range heads_of(int part) const {
        const int first = key_head_of(part) * group, within = part % group_parts * part_heads;
        return {first + within, first + smaller(within + part_heads, group)};
    }

    [[nodiscard]] cw_dtype dtype() const { return q.first.dtype; }
    [[nodiscard]] int size() const { return larger(q.first.columns, v.first.columns); }
    [[nodiscard]] Options options() const {
        const Options of_bias = bias_in_tiles ? option::tiled_bias : option::direct_bias;
        return (scale > 0 ? 0 : option::any_scale) | (bias.present() ? of_bias : 0) |
               (slopes.present() ? option::alibi : 0) | (dropout.active() ? option::dropout : 0) |
               (softcap.active() ? option::softcap : 0) | (pages.present() ? option::pages : 0) |
               (is_float8(k.first.dtype) ? option::float8 : 0) | (dtype() == CW_F32 ? option::f32 : 0);
    }
    [[nodiscard]] std::string summary() const;
};

struct Forward {
    Inputs in;
    View o;
    View lse;
    int most_queries = most_rows; // sequences with more are left to another launch

    [[nodiscard]] bool empty() const {
        return in.batches == 0 || in.heads == 0 || in.queries.longest == 0 || (o.first.columns == 0 && !lse.present());
    }
    [[nodiscard]] std::string summary() const { return in.summary(); }
};

struct Backward {
    Inputs in;
    View o;
    View lse;
    View d_o;
    View d_lse;
    View dq;
    View dk;
    View dv;
    View dbias;
    int bias_batches; // of dbias: 1, or all
    int bias_heads;
    bool allow_atomics;
    bool has_outputs;
    View dsinks;

    [[nodiscard]] bool empty() const { return !has_outputs; }
    [[nodiscard]] std::string summary() const {
        return in.summary() + (dbias.present() ? " dbias" : "") + (allow_atomics ? " atomics" : "");
    }
};

} // namespace cw::attention
