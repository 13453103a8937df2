// What the planner knows of one product kernel, and of the problem that it is asked about.
#pragma once

#include "dispatch/rates.hpp"
#include "tile/product/operand.hpp"

namespace cw {

// How an instance shares out sums that would leave the chip unevenly filled, or that end in one place.
enum class Split : uint8_t {
    none,
    split_k,  // every tile, in equal parts
    stream_k, // the tiles of the last round of blocks
    atomic,   // the terms of an expert layer add themselves to their token
    balanced, // long rows of blocks go first, and the longest are cut
};

struct OperandProfile {
    DtypeSet dtypes;
    int bits; // 0 for any
    Major major;
    Scalings scalings;
    bool widens;

    template <class Operand>
    static OperandProfile of() {
        return {Operand::dtypes, Operand::bits, Operand::major, Operand::scalings, Operand::widens};
    }
    [[nodiscard]] bool takes(OperandFormat format) const {
        return (dtypes >> format.dtype & 1) != 0 && (bits == 0 || bits == format.bits) &&
               (scalings & format.scaling) != 0;
    }
};

struct KernelProfile {
    TargetSet targets;
    int shared_bytes;
    OperandProfile a;
    OperandProfile b;
    Access access;
    double Rates::* flops; // a compute unit's peak for it

    int m; // with a cluster, the whole cluster's
    int n;
    int k;
    int cluster;
    int resident;        // blocks that share a compute unit
    int steps_in_flight; // of a block
    double efficiency;   // of the main loop, against the peak
    double pause;        // in each step, which only another block on the same unit can fill

    [[nodiscard]] bool is_persistent() const { return access == Access::tma; }
};

struct ProductSize {
    int64_t batches;
    int64_t m;
    int64_t n;
    int64_t k;
    double memory_bytes;       // that must move at the least
    bool splits_lines = false; // a step's 128 bytes of a row lie in two cache lines, which the L2 serves in turn
    double finishing = 0;      // what the epilogue takes for each sum, beyond storing it
};

} // namespace cw
