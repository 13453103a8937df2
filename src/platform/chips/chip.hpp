// What the library knows of a class of chips that run the same kernels. chips.hpp has the records.
#pragma once

#include <cstdint>
#include <string_view>

namespace cw {

using Features = uint32_t;

// Kernels and planners ask for these, and never for a chip or a vendor.
namespace feature {
// The matrix unit: every chip has one of the first four.
constexpr Features fma_only = 1U << 0;
constexpr Features mfma = 1U << 1;
constexpr Features wmma = 1U << 2;
constexpr Features mma = 1U << 3;   // mma.sync and ldmatrix
constexpr Features wgmma = 1U << 4; // with TMA, mbarriers and clusters
// A chip with MFMA has one of these two. In 16 x 16 the first is 16 deep for 16-bit inputs. The second is 32 deep for
// those, 64 for int8, and 128 for OCP fp8.
constexpr Features shallow_mfma = 1U << 5;
constexpr Features deep_mfma = 1U << 6;
constexpr Features int8_mfma = 1U << 7; // 16 deep
constexpr Features byte_mfma = 1U << 8; // 32 deep, for int8 and FNUZ fp8
// A chip with WMMA has one of these two.
constexpr Features doubled_wmma = 1U << 9;  // each half of the wave holds all of both operands
constexpr Features compact_wmma = 1U << 10; // each holds half of k; with OCP fp8
constexpr Features fp8_mma = 1U << 11;
constexpr Features flushes_subnormal_products = 1U << 12; // in the 16-bit matrix instructions

constexpr Features async_copy = 1U << 13;        // from global to shared memory, through no register
constexpr Features direct_loads = 1U << 14;      // the same, but a wave's chunks land side by side
constexpr Features transposing_reads = 1U << 15; // of shared memory, for MFMA's operands
constexpr Features split_barriers = 1U << 16;    // a wave may work between its arrival and its wait
constexpr Features bf16_conversions = 1U << 17;  // one instruction rounds two floats
constexpr Features f32_atomics = 1U << 18;       // one instruction, where others compare and swap
constexpr Features pair_atomics = 1U << 19;      // the same for two 16-bit floats

constexpr Features scalar_registers = 1U << 20; // a wave-uniform value of any kind takes no register of a lane's
// Every chip has one of these two. The same kernel needs more registers a lane on a chip with the second.
constexpr Features roomy_registers = 1U << 21;
constexpr Features tight_registers = 1U << 22;
constexpr Features tightest_registers = 1U << 23; // with the second, where it needs more still

constexpr Features scaled_mma = 1U << 24; // mma.sync on fp8 and fp4, with a scale for each block of k
// A chip with fp8_mma has one of these two. With the second, the assembler widens the operands to f16 in registers.
constexpr Features fp8_units = 1U << 25;
constexpr Features widened_fp8 = 1U << 26;
} // namespace feature

// All per microsecond. The figures come from data sheets, and only rank instances.
struct Rates {
    double matrix_flops;      // of one compute unit, on 16-bit inputs
    double byte_matrix_flops; // on 8-bit inputs
    double f32_flops;         // on whichever pipe is faster
    double unit_load_bytes;   // from the L2 into one compute unit
    double memory_bytes;      // in a record, one compute unit's share; from `rates_of`, the whole device's
    double mma_share = 1;     // of the matrix rates, what a kernel without wgmma can reach
};

// A real card, as its runtime reports it.
struct Card {
    std::string_view architecture;
    int compute_units;
};

struct Chip {
    // Each by name, since a name's first digits promise nothing: gfx1170 has other matrix instructions than gfx1100,
    // and gfx1250 another buffer descriptor than gfx1200. NVIDIA's names also stand for the later ones up to the next.
    std::string_view architectures;
    Card emulated;
    int wave_size;
    int shared_kibibytes; // the most that one block may use
    Features features;
    Rates rates;
    int blocks_of_full_shared = 1; // that fit on a compute unit: RDNA's is a pair of CUs
    int chiplet_units[2] = {};     // the compute units of a die with an L2 of its own: the usual count, then another
    int outer_cache_mebibytes = 0; // behind the L2, which is all that the runtime reports
    int64_t most_launched_threads = INT64_MAX;
    std::string_view with_fewer_registers; // the architectures whose SIMDs have two thirds of the largest RDNA's
};

} // namespace cw
