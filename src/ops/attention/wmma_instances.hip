// WMMA. On RDNA 3 an operand takes eight registers a fragment, so wide own lines stay in shared memory.
#include "ops/attention/instances.hpp"
#include "platform/device/compiler_age.hpp"

namespace cw::attention {

struct WmmaForward64 : Defaults {
    static constexpr int size = 64;
    static constexpr int other_lines = 64;
    static constexpr int waves = 8;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.4;
};

struct WmmaForward128 : Defaults {
    static constexpr int size = 128;
    static constexpr int other_lines = 32;
    static constexpr int waves = 8;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.4;
};

struct WmmaForwardGeneral : Defaults {
    static constexpr int size = 256;
    static constexpr int other_lines = 16;
    static constexpr bool own_in_registers = false;
    static constexpr double efficiency = 0.25;
};

struct WmmaBackward64 : Defaults {
    static constexpr bool own_in_registers = false;
    static constexpr int size = 64;
    static constexpr int other_lines = 32;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.3;
};

struct WmmaBackward128 : Defaults {
    static constexpr int size = 128;
    static constexpr int other_lines = 16;
    static constexpr int resident = 2;
    static constexpr bool own_in_registers = false;
    static constexpr double efficiency = 0.3;
};

struct WmmaBackwardGeneral : Defaults {
    static constexpr int size = 256;
    static constexpr int other_lines = 16;
    static constexpr int waves = 2;
    static constexpr bool own_in_registers = false;
    static constexpr bool tuned = false; // dK and dV spill a few registers
    static constexpr double efficiency = 0.1;
};

// RDNA 4's operands take half the registers.

struct CompactForward64 : WmmaForward64 {
    static constexpr int other_lines = 32;
    static constexpr int fragments = 2;
    static constexpr int waves = 4;
};

struct CompactBackward64 : WmmaBackward64 {
    static constexpr bool own_in_registers = !compiler_is_older;
};

using WmmaBias = BiasTiling<2>;

void add_wmma_instances(Table<Forward>& table) {
    add_forward_rows<WmmaFragment, WmmaForward64>(table, "wmma_64");
    add_forward_rows<WmmaFragment, WmmaForward128>(table, "wmma_128");
    add_forward_rows<WmmaFragment, WmmaForwardGeneral>(table, "general");
    add_forward_rows<CompactWmmaFragment, CompactForward64>(table, "wmma_64");
    add_forward_rows<CompactWmmaFragment, WmmaForward128>(table, "wmma_128");
    add_forward_rows<CompactWmmaFragment, WmmaForwardGeneral>(table, "general");
}

void add_wmma_instances(Table<Backward>& table) {
    add_rows<BackwardRow<WmmaFragment, WmmaBackward64, WmmaBias>>(table, "wmma_64");
    add_rows<BackwardRow<WmmaFragment, WmmaBackward128, WmmaBias>>(table, "wmma_128");
    add_rows<BackwardRow<WmmaFragment, WmmaBackwardGeneral, WmmaBias>>(table, "general");
    add_rows<BackwardRow<CompactWmmaFragment, CompactBackward64, WmmaBias>>(table, "wmma_64");
    add_rows<BackwardRow<CompactWmmaFragment, WmmaBackward128, WmmaBias>>(table, "wmma_128");
    add_rows<BackwardRow<CompactWmmaFragment, WmmaBackwardGeneral, WmmaBias>>(table, "general");
    table.add<SlicedBackwardRow<WmmaFragment, WmmaBias>>("sliced");
    table.add<SlicedBackwardRow<CompactWmmaFragment, WmmaBias>>("sliced");
}

} // namespace cw::attention
