// How kernels see the family's arrays. Every product is a list of sums of block products: in a BSR product, B and D are
// stacks of row panels, and a block's place in the list is also its place among the values.
#pragma once

#include "tile/floats.hpp"
#include "tile/sequences/indices.hpp"

namespace cw::block_sparse {

// [block][row][column], with strides in elements; absent if it has no type.
struct Stack {
    AnyFloats first;
    int64_t blocks;
    int64_t block_stride;
    int64_t row_stride;
    int64_t column_stride;

    [[nodiscard]] CW_HOST_DEVICE int64_t offset(int64_t block, int64_t row, int64_t column) const {
        return block * block_stride + row * row_stride + column * column_stride;
    }
};

// A distance in elements within each array of a call.
struct Shifts {
    int64_t a = 0;
    int64_t b = 0;
    int64_t c = 0;
    int64_t d = 0;
    int64_t offsets = 0;
    int64_t indices = 0;

    [[nodiscard]] CW_HOST_DEVICE Shifts plus(const Shifts& step, int64_t times) const {
        return {a + step.a * times,
                b + step.b * times,
                c + step.c * times,
                d + step.d * times,
                offsets + step.offsets * times,
                indices + step.indices * times};
    }
};

// The batch axes, fastest first. There is always one, and those that continue each other have been merged.
struct Batches {
    struct Axis {
        int64_t size = 1;
        Shifts strides;

        [[nodiscard]] CW_HOST_DEVICE bool changes_pattern() const { return (strides.offsets | strides.indices) != 0; }
    };

    int64_t count = 1;
    int rank = 1;
    Axis axes[CW_MAX_RANK - 2];

    // Adds the next slower axis.
    void append(const Axis& axis);
    // The axes along which the index arrays change.
    [[nodiscard]] Batches of_patterns() const;
    // Whether every batch of one array starts a multiple of `elements` from the first.
    [[nodiscard]] bool keep_aligned(int64_t Shifts::* array, int elements) const;

    template <class Index>
    [[nodiscard]] CW_DEVICE Shifts at(Index batch) const {
        Shifts shifts;
        int axis = 0;
        CW_NO_UNROLL
        for (; axis + 1 < rank; ++axis) {
            const auto size = static_cast<Index>(axes[axis].size);
            shifts = shifts.plus(axes[axis].strides, batch % size);
            batch /= size;
        }
        return shifts.plus(axes[axis].strides, batch);
    }

    // Whether this is the first of the batches that share its pattern.
    template <class Index>
    [[nodiscard]] CW_DEVICE bool opens_pattern(Index batch) const {
        CW_NO_UNROLL
        for (int axis = 0; batch != 0; ++axis) {
            const auto size = static_cast<Index>(axes[axis].size);
            if (batch % size != 0 && !axes[axis].changes_pattern()) return false;
            batch /= size;
        }
        return true;
    }
};

struct Range {
    int64_t begin;
    int64_t end;
};

// One product of a sum: a block of A and a block of B.
struct Term {
    int64_t a;
    int64_t b;
    bool valid;
};

// Which blocks each block row sums.
struct Pattern {
    int64_t rows;
    int64_t terms; // at 0, no array is read
    int64_t a_blocks;
    int64_t b_blocks;
    Indices offsets;
    Indices a_indices; // of BSR, absent
    Indices b_indices;

    [[nodiscard]] CW_DEVICE Range range(const Shifts& batch, int64_t row) const {
        if (terms == 0) return {0, 0};
        const Indices own = offsets + batch.offsets;
        const int64_t begin = clamped(own.constant_at(row), 0, terms);
        return {begin, clamped(own.constant_at(row + 1), begin, terms)};
    }

    [[nodiscard]] CW_DEVICE Term term(const Shifts& batch, int64_t index) const {
        const int64_t a = a_indices.data != nullptr ? (a_indices + batch.indices).constant_at(index) : index;
        const int64_t b = (b_indices + batch.indices).constant_at(index);
        return {a, b, a >= 0 && a < a_blocks && b >= 0 && b < b_blocks};
    }

    // Counts a block row's skipped terms, and the row if it is clamped. `members` threads share that.
    CW_DEVICE void count_bad(int64_t* counter, const Shifts& batch, int64_t row, int64_t member,
                             int64_t members) const {
        if (terms == 0) return;
        const Range own = range(batch, row);
        const Indices given = offsets + batch.offsets;
        int64_t bad =
            member == 0 && (given.constant_at(row) != own.begin || given.constant_at(row + 1) != own.end) ? 1 : 0;
        CW_NO_UNROLL
        for (int64_t index = own.begin + member; index < own.end; index += members) {
            bad += term(batch, index).valid ? 0 : 1;
        }
        add_to_counter(counter, bad);
    }
};

} // namespace cw::block_sparse
