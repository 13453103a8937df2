// The forward pass on mma.sync, for every NVIDIA chip.
#include "ops/attention/instances.hpp"

namespace cw::attention {

struct MmaForwardPlain : Plain {
    static constexpr int size = 128;
    static constexpr int other_lines = 64;
    static constexpr int fragments = 2;
    static constexpr int resident = 2;
    static constexpr bool own_in_registers = false;
    static constexpr double efficiency = 0.42;
};

struct MmaForward64 : Defaults {
    static constexpr int size = 64;
    static constexpr int other_lines = 64;
    static constexpr int fragments = 2;
    static constexpr int resident = 2;
    static constexpr bool own_in_registers = false;
    static constexpr double efficiency = 0.33;
};

struct MmaForward128 : Defaults {
    static constexpr int size = 128;
    static constexpr int other_lines = 64;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.3;
};

// Short sequences of small heads: many blocks, each done in a step or two.
struct MmaForward32 : Plain {
    static constexpr int size = 32;
    static constexpr int other_lines = 64;
    static constexpr int resident = one_fewer_with<feature::tightest_registers, 5>;
    static constexpr double efficiency = 0.25;
};

struct MmaForwardGeneral : Defaults {
    static constexpr int size = 256;
    static constexpr int other_lines = 32;
    static constexpr int resident = 2;
    static constexpr bool own_in_registers = false;
    static constexpr double efficiency = 0.25;
};

void add_mma_instances(Table<Forward>& table) {
    table.add<ForwardRow<MmaFragment, MmaForwardPlain, false>>("mma_128_plain");
    table.add<ForwardRow<MmaFragment, MmaForward32, false>>("mma_32_plain");
    add_forward_rows<MmaFragment, MmaForward64>(table, "mma_64");
    add_forward_rows<MmaFragment, MmaForward128>(table, "mma_128");
    add_forward_rows<MmaFragment, MmaForwardGeneral>(table, "general");
}

} // namespace cw::attention
