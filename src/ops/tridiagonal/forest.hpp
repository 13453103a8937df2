// A block's leaves, one a thread, merged in pairs through shared memory into trees of 2^height leaves.
//
// There are fewer merges than threads, so each thread owns at most one and keeps its factors in registers. They are
// dealt as in a heap, which packs a level's merges into as few waves as can be. That leaves thread t free to tend the
// root of tree t.
#pragma once

#include "ops/tridiagonal/elimination.hpp"

namespace cw::tridiagonal {

template <class T, int Threads, int Columns>
class Forest {
    // Padded, since merges reach in at strides that are powers of two.
    static constexpr int cells = Threads + Threads / 8;
    static CW_DEVICE int cell(int leaf) { return leaf + (leaf >> 3); }

  public:
    using Pairs = Vector<Pair<T>, Columns>;

    // A segment lies in the cell of its first leaf. Each tree has one joint more than it has leaves.
    struct Storage {
        Equation<T> equations[2][cells];
        Pairs sides[cells];
        Pairs joints[2 * cells];
        RealOf<T> least_pivots[cells];
    };

    CW_DEVICE Forest(Storage& storage, int height) : storage_(storage), height_(height) {
        const int thread = thread_index();
        const int depth = (bit_cast<int>(static_cast<float>(thread | 1)) >> 23) - 127; // the floor of log2
        const bool tends_root = thread < (Threads >> height);
        span_ = tends_root ? 0 : Threads >> depth;
        first_ = tends_root ? thread << height : thread * span_ - Threads;
    }

    CW_DEVICE void put(int leaf, const Segment<T>& segment) {
        copy_numbers(storage_.equations[0][cell(leaf)], segment.equations[0]);
        copy_numbers(storage_.equations[1][cell(leaf)], segment.equations[1]);
        storage_.least_pivots[cell(leaf)] = segment.least_pivot;
    }
    CW_DEVICE void put(int leaf, const Pairs& sides) { storage_.sides[cell(leaf)] = sides; }

    // Takes the segments, their right-hand sides, or both from the leaves to the roots.
    template <bool Segments, bool Sides>
    CW_DEVICE void ascend() {
        shared_sync();
        CW_NO_UNROLL
        for (int span = 2; span <= 1 << height_; span *= 2) {
            if (span == span_) {
                const int middle = first_ + (span_ >> 1);
                if constexpr (Segments) put(first_, merge_.factor(segment(first_), segment(middle)));
                if constexpr (Segments && !Sides) swaps_ = pack_swaps(merge_);
                if constexpr (!Segments) unpack_swaps(merge_, swaps_);
                if constexpr (Sides) put(first_, forward(sides(first_), sides(middle)));
            }
            shared_sync();
        }
    }

    // Where each tree is a whole system: factors what is left at its root, solves it, or both.
    template <bool Segments, bool Sides>
    CW_DEVICE void close() {
        if (span_ != 0) return;
        if constexpr (Segments) storage_.least_pivots[cell(first_)] = merge_.factor_ends(segment(first_));
        if constexpr (Segments && !Sides) swaps_ = pack_swaps(merge_);
        if constexpr (!Segments) unpack_swaps(merge_, swaps_);
        if constexpr (Sides) {
            const Pairs root = sides(first_);
            CW_UNROLL
            for (int column = 0; column < Columns; ++column)
                set_joints(first_, column, merge_.solve_ends(root[column]));
        }
    }

    // Takes the joints from the roots to the leaves.
    CW_DEVICE void descend() {
        shared_sync();
        CW_NO_UNROLL
        for (int span = 1 << height_; span >= 2; span >>= 1) {
            if (span == span_) joint(first_, span_ >> 1) = backward(joint(first_, 0), joint(first_, span_));
            shared_sync();
        }
    }

    // The joint that lies `leaves` after the start of `leaf`.
    CW_DEVICE Pairs& joint(int leaf, int leaves) const {
        return storage_.joints[cell(leaf + (leaf >> height_) + leaves)];
    }

    // The outer joints of the tree that starts at `leaf`.
    CW_DEVICE void set_joints(int leaf, int column, const Joints<T>& joints) {
        joint(leaf, 0)[column] = joints.left;
        joint(leaf, 1 << height_)[column] = joints.right;
    }

    // Of the largest segment so far that starts at `leaf`.
    CW_DEVICE Segment<T> segment(int leaf) const {
        return {{storage_.equations[0][cell(leaf)], storage_.equations[1][cell(leaf)]},
                storage_.least_pivots[cell(leaf)]};
    }
    CW_DEVICE Pairs sides(int leaf) const { return storage_.sides[cell(leaf)]; }

  private:
    CW_DEVICE Pairs forward(Pairs left, Pairs right) {
        Pairs merged;
        CW_UNROLL
        for (int column = 0; column < Columns; ++column) {
            merged[column] = merge_.forward(left[column], right[column], kept_[column]);
        }
        return merged;
    }

    CW_DEVICE Pairs backward(Pairs left, Pairs right) const {
        Pairs middle;
        CW_UNROLL
        for (int column = 0; column < Columns; ++column) {
            middle[column] = merge_.backward(kept_[column], {left[column], right[column]});
        }
        return middle;
    }

    Storage& storage_;
    int height_;
    int span_;  // the leaves under this thread's merge; 0 if it tends a root
    int first_; // the first leaf under its merge or root
    Merge<T> merge_{};
    uint32_t swaps_ = 0; // the merge's, while it is kept for later columns
    Pairs kept_{};
};

} // namespace cw::tridiagonal
