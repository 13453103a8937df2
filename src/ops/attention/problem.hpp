// The two problems, as the entry points state them and as kernels receive them.
#pragma once

#include <numbers>
#include <string>

#include "crosswave/core.h"
#include "tile/arithmetic.hpp"

namespace cw::attention {

// Small enough that positions, and windows around them, add up within 32 bits.
constexpr int most_rows = 1 << 29;
constexpr int largest_size = 256;
// No tile has more lines.
constexpr int most_tile_lines = 256;
// Past this, an f32 that holds a row's top score has too few bits left for the logarithm of the row's total.
constexpr float far_score = 256;
constexpr float log2_e = std::numbers::log2e_v<float>;
constexpr float ln_2 = std::numbers::ln2_v<float>;

// A matrix from some row and column onwards. Its counts may be negative, which is as good as 0.
struct Matrix {
    char* data;
    int64_t row_bytes;
    int64_t column_bytes;
    int rows;
    int columns;
    cw_dtype dtype;
    bool has_chunks; // rows are whole, aligned runs of eight elements, and a tile of them spans under 2 GiB

    [[nodiscard]] CW_HOST_DEVICE char* at(int row, int column) const {
        return data + row * row_bytes + column * column_bytes;
    }
    [[nodiscard]] CW_HOST_DEVICE Matrix from(int row, int column = 0) const {
        return {at(row, column), row_bytes, column_bytes, rows - row, columns - column, dtype, has_chunks};
    }
};

// [batch][head][row][column]. An absent one has the type NONE.
struct View {
    Matrix first;
    int64_t batch_bytes;
    int64_t head_bytes;

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return first.dtype != CW_NONE; }
    [[nodiscard]] CW_HOST_DEVICE Matrix of(int batch, int head) const {
        Matrix matrix = first;
        matrix.data += batch * batch_bytes + head * head_bytes;
        return matrix;
    }
    [[nodiscard]] CW_HOST_DEVICE Matrix of(int batch, int head, int first_row, int rows) const {
        Matrix matrix = of(batch, head).from(first_row);
        matrix.rows = rows;
        return matrix;
    }
};

// One sequence's rows: `length` of them count, and the rest of `room` is padding.
struct Span {
    int first;
    int length;
    int room;
};

// The queries or the keys of every sequence.
struct Sequences {
    const int32_t* starts;
    const int32_t* lengths;
    int rows;    // of the tensors
    int longest; // of one sequence
    bool packed;
    bool padded;

    // Whatever the device's arrays hold, the span lies within the tensors.
    [[nodiscard]] CW_DEVICE Span of(int batch) const {
        Span span{0, rows, rows};
        if (packed) {
            span.first = within_tile(starts[batch], rows);
            span.length = span.room = within_tile(within_tile(starts[batch + 1], rows) - span.first, longest);
        }
        if (padded) span.length = within_tile(lengths[batch], span.room);
        return span;
    }

    [[nodiscard]] CW_DEVICE bool is_clamped(int batch) const {
        const Span span = of(batch);
        return (packed && (starts[batch] != span.first || starts[batch + 1] != span.first + span.room)) ||
               (padded && lengths[batch] != span.length);
    }
};

struct Dropout {
    uint32_t threshold; // a 16-bit draw below it drops
    float gain;         // of what is kept
    uint64_t seed;
    uint64_t offset;
    const uint64_t* device_seed;
    const uint64_t* device_offset;

    [[nodiscard]] CW_HOST_DEVICE bool active() const { return threshold != 0; }
};

// What the forward and the backward pass both start from.
struct Inputs {
    int batches;
    int heads;
    int key_heads;
    int group; // heads that share one of the keys'
    Sequences queries;
    Sequences keys;
    int window_left; // `most_rows` if unbounded
    int window_right;
    bool bottom_right;
    bool bias_in_tiles; // one of q's type passes through shared memory; one of f32 or bool is read where it lies
    float scale;
    View q;
    View k;
    View v;
    View bias;
    View slopes;
    Dropout dropout;
    int64_t* bad_count; // null if there is none, or nothing to count

    [[nodiscard]] cw_dtype dtype() const { return q.first.dtype; }
    [[nodiscard]] int size() const { return larger(q.first.columns, v.first.columns); }
    // Scores need only a mask, and the largest product is the largest score.
    [[nodiscard]] bool is_plain() const {
        return !bias.present() && !slopes.present() && !dropout.active() && scale > 0;
    }
    [[nodiscard]] std::string summary() const;
};

struct Forward {
    Inputs in;
    View o;
    View lse;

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

    [[nodiscard]] bool empty() const { return !has_outputs; }
    [[nodiscard]] std::string summary() const {
        return in.summary() + (dbias.present() ? " dbias" : "") + (allow_atomics ? " atomics" : "");
    }
};

} // namespace cw::attention
