// The backward pass on mma.sync, for every NVIDIA chip.
#include "ops/attention/instances.hpp"

namespace cw::attention {

struct MmaBackward64 : Defaults {
    static constexpr int size = 64;
    static constexpr int other_lines = 64;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.3;
    static constexpr Features needs = feature::roomy_registers;
};

struct TightBackward64 : MmaBackward64 {
    static constexpr bool own_in_registers = false;
    static constexpr Features needs = feature::tight_registers;
};

struct MmaBackward128 : Defaults {
    static constexpr int size = 128;
    static constexpr int other_lines = 32;
    static constexpr int resident = 2;
    static constexpr bool own_in_registers = false;
    static constexpr double efficiency = 0.3;
};

// Twice the waves and the tile of the next, for chips with the shared memory.
struct MmaBackward256 : Defaults {
    static constexpr int size = 256;
    static constexpr int other_lines = 32;
    static constexpr bool own_in_registers = false;
    static constexpr double efficiency = 0.18;
};

struct MmaBackwardGeneral : Defaults {
    static constexpr int size = 256;
    static constexpr int other_lines = 16;
    static constexpr int waves = 2;
    static constexpr bool own_in_registers = false;
    static constexpr double efficiency = 0.1;
};

using MmaBias = BiasTiling<2>;

void find_origins_by_mma(const Queue& queue, const Backward& problem, const Statistics& statistics, bool folds_scale) {
    find_origins<MmaFragment>(queue, problem, statistics, folds_scale);
}

void add_mma_instances(Table<Backward>& table) {
    add_rows<BackwardRow<MmaFragment, MmaBackward64, MmaBias>>(table, "mma_64");
    add_rows<BackwardRow<MmaFragment, TightBackward64, MmaBias>>(table, "mma_64");
    add_rows<BackwardRow<MmaFragment, MmaBackward128, MmaBias>>(table, "mma_128");
    add_rows<BackwardRow<MmaFragment, MmaBackward256, MmaBias>>(table, "mma_256");
    add_rows<BackwardRow<MmaFragment, MmaBackwardGeneral, MmaBias>>(table, "general");
    table.add<SlicedBackwardRow<MmaFragment, MmaBias>>("sliced");
}

} // namespace cw::attention
