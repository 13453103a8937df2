// How a problem is cut into launches, blocks and trees.
#pragma once

#include "ops/tridiagonal/problem.hpp"

namespace cw::tridiagonal {

// A kernel's fixed sizes.
struct Shape {
    int threads;
    int leaf_rows;
    int resident_blocks;
    int round_columns = 0; // how many columns it takes at a time with the factors that it keeps; 0 if it keeps none
};

// One launch's division of the work. A line is a system and a group of its columns: g, g + groups, and so on. Each tree
// takes one tile of one line, and the trees of a block take consecutive lines.
struct Division {
    int64_t systems;
    int64_t columns;
    int64_t groups;
    int64_t tiles;
    int64_t blocks_per_tile;
    int height;           // a tile has 2^height leaves
    bool lanes_across;    // neighbouring lanes take neighbouring lines, not neighbouring rows
    bool systems_fastest; // among the lines

    [[nodiscard]] CW_HOST_DEVICE int64_t blocks() const { return tiles * blocks_per_tile; }
};

// A level with several tiles leaves their segments in the workspace, as the leaves of the next.
struct Level {
    Division division;
    size_t segments;
    size_t values;
};

// The search for singular systems. One thread looks at each job, and a team of 2^lane_bits takes it if need be.
struct Inspection {
    static constexpr int threads = 256;

    int lane_bits;
    int64_t parts;  // of a long system, each multiplied out by a job of an earlier launch; else 0
    int64_t shares; // jobs for each system, among which the writing of NaN is divided
    int64_t blocks; // that fill the chip; a launch has more only if each has a job for every thread
};

struct Plan {
    static constexpr int most_levels = 10;

    Level levels[most_levels];
    int level_count;
    Inspection inspection;
    size_t least_pivots;
    size_t transfers;
    size_t workspace_bytes;
    double cost;
};

// Whether the operands come in whole chunks; and whether those that a block reads at once lie within a load's window.
bool is_in_chunks(const Problem& problem);
bool fits_windows(const Problem& problem, const Shape& shape, const Division& division);

// `first` works on the rows, and kernels of `upper_threads` on the levels above.
Plan make_plan(const Device& device, const Problem& problem, const Shape& first, int upper_threads);

} // namespace cw::tridiagonal
