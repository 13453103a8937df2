// Whether a product kernel can read an operand where it is, and the aligned copy that it needs if not.
#pragma once

#include "dispatch/product_plan.hpp"
#include "dispatch/workspace.hpp"
#include "tile/product/pack_job.hpp"
#include "tile/product/sources.hpp"

namespace cw {

// How a kernel reads its operands.
enum class Access : uint8_t {
    elements, // anything
    chunks,   // aligned lines of whole chunks, with 32-bit offsets
    boxes,    // aligned lines, through the copy engine
};

struct OperandReader {
    Access access;
    TileProfile tile;
    int element_bytes;
};

struct PlannedOperand {
    MatrixView view;
    Major major = Major::k;
    PackJob pack; // of no batches, if the operand is read where it is
    size_t pack_offset = 0;

    // Chooses the major and any copy, after which `view` is the copy's. Returns a refusal, or null.
    const char* prepare(const OperandReader& kernel, int64_t product_batches, bool takes_outer_major,
                        WorkspaceLayout& workspace);
    // Points the copy, if there is one, at its part of the workspace.
    void place(void* workspace);
};

// Of the one launch that makes both copies.
double packing_cost(const Device& device, const PackJob& first, const PackJob& second, int element_bytes);

} // namespace cw
