// The FMA atom, for chips with no matrix instruction.
#include "ops/attention/rows.hpp"

namespace cw::attention {

struct FmaForward : Defaults {
    static constexpr int size = 256;
    static constexpr int other_lines = 16;
    static constexpr bool own_in_registers = false;
    static constexpr bool tuned = false;
    static constexpr double efficiency = 0.3;
};

struct FmaBackward : Defaults {
    static constexpr int size = 256;
    static constexpr int other_lines = 16;
    static constexpr int waves = 2;
    static constexpr bool own_in_registers = false;
    static constexpr bool tuned = false;
    static constexpr double efficiency = 0.15;
};

struct FmaBias : BiasTiling<1> {
    static constexpr bool tuned = false;
};

template <class T>
using FmaSquare32 = FmaSquare<T, 32>;
template <class T>
using FmaSquare64 = FmaSquare<T, 64>;

void add_fma_instances(Table<Forward>& table) {
    add_forward_rows<FmaSquare32, FmaForward>(table, "general");
    add_forward_rows<FmaSquare64, FmaForward>(table, "general");
}

void add_fma_instances(Table<Backward>& table) {
    table.add<BackwardRow<FmaSquare32, FmaBackward, FmaBias>>("general");
    table.add<BackwardRow<FmaSquare64, FmaBackward, FmaBias>>("general");
}

} // namespace cw::attention
