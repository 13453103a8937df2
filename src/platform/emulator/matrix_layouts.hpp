// Where each matrix instruction keeps its operands, from AMD's and NVIDIA's manuals.
//
// These go from a matrix element to its place in the wave, the opposite way to the atoms in tile/, and share no
// code with them: an atom that is wrong cannot agree with its instruction by sharing a mistake.
#pragma once

#include <type_traits>

#include "platform/chips/chip.hpp"

namespace cw::emulator {

struct Place {
    int lane;
    int element;
};

// A layout has m, n, k, and a(i, k), b(k, j), d(i, j). With `copies` = 2, lane + 16 holds each input again.
template <int Size, int Depth, Features Needs = feature::mfma>
struct MfmaLayout {
    static constexpr const char* name = "MFMA";
    static constexpr Features needs = Needs;
    static constexpr int m = Size, n = Size, k = Depth, copies = 1;
    static constexpr int per_lane = Size * Depth / 64;

    static constexpr Place a(int i, int depth) { return {i + Size * (depth / per_lane), depth % per_lane}; }
    static constexpr Place b(int depth, int j) { return a(j, depth); }
    static constexpr Place d(int i, int j) {
        constexpr int groups = 64 / Size; // of lanes; rows are dealt to them four at a time
        return {j + Size * (i / 4 % groups), i % 4 + 4 * (i / 4 / groups)};
    }
};

// gfx950's, for fp8: each half of a lane's 32 elements lies in one half of k.
struct ScaledMfmaLayout : MfmaLayout<32, 64, feature::deep_mfma> {
    static constexpr Place a(int i, int depth) { return {i + 32 * (depth / 16 % 2), depth % 16 + 16 * (depth / 32)}; }
    static constexpr Place b(int depth, int j) { return a(j, depth); }
};

struct WmmaLayout {
    static constexpr const char* name = "WMMA";
    static constexpr Features needs = feature::doubled_wmma;
    static constexpr int m = 16, n = 16, k = 16, copies = 2;

    static constexpr Place a(int i, int depth) { return {i, depth}; }
    static constexpr Place b(int depth, int j) { return {j, depth}; }
    static constexpr Place d(int i, int j) { return {j + 16 * (i % 2), i / 2}; }
};

// RDNA 4's. The halves of the wave take k in turn, 8 bytes at a time.
template <int ElementBytes>
struct CompactWmmaLayout {
    static constexpr const char* name = "compact WMMA";
    static constexpr Features needs = feature::compact_wmma;
    static constexpr int m = 16, n = 16, k = 16, copies = 1;
    static constexpr int run = 8 / ElementBytes;

    static constexpr Place a(int i, int depth) {
        return {i + 16 * (depth / run % 2), depth % run + run * (depth / run / 2)};
    }
    static constexpr Place b(int depth, int j) { return a(j, depth); }
    static constexpr Place d(int i, int j) { return {j + 16 * (i / 8), i % 8}; }
};

// m16n8k16 for 16-bit inputs and m16n8k32 for 8-bit ones: a register holds `run` neighbours along k.
template <int Depth, Features Needs = feature::mma>
struct MmaLayout {
    static constexpr const char* name = "mma.sync";
    static constexpr Features needs = Needs;
    static constexpr int m = 16, n = 8, k = Depth, copies = 1;
    static constexpr int run = Depth / 8, half = Depth / 2;

    static constexpr Place a(int i, int depth) {
        return {4 * (i % 8) + depth % half / run, depth % run + run * (i / 8) + 2 * run * (depth / half)};
    }
    static constexpr Place b(int depth, int j) {
        return {4 * j + depth % half / run, depth % run + run * (depth / half)};
    }
    static constexpr Place d(int i, int j) { return {4 * (i % 8) + j / 2, j % 2 + 2 * (i / 8)}; }
};

// These two also say which lane has the scale of a line's block of k, and in which byte.
struct BlockScaledMfmaLayout : MfmaLayout<32, 64, feature::deep_mfma> {
    static constexpr Place a_scale(int i, int block) { return {i + 32 * block, 0}; }
    static constexpr Place b_scale(int block, int j) { return a_scale(j, block); }
};

template <int Bits>
struct BlockScaledMmaLayout : MmaLayout<256 / Bits, feature::scaled_mma> {
    static constexpr Place a_scale(int i, int block) { return {4 * (i % 8) + i / 8, block}; }
    static constexpr Place b_scale(int block, int j) { return {4 * j, block}; }
};

} // namespace cw::emulator
