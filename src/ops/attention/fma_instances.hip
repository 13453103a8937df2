// The FMA atom, for chips with no matrix instruction.
#include "ops/attention/instances.hpp"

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
using FmaFragment32 = FmaFragment<T, 32>;
template <class T>
using FmaFragment64 = FmaFragment<T, 64>;

void add_fma_instances(Table<Forward>& table) {
    add_forward_rows<FmaFragment32, FmaForward>(table, "general");
    add_forward_rows<FmaFragment64, FmaForward>(table, "general");
}

void add_fma_instances(Table<Backward>& table) {
    add_rows<BackwardRow<FmaFragment32, FmaBackward, FmaBias>>(table, "general");
    add_rows<BackwardRow<FmaFragment64, FmaBackward, FmaBias>>(table, "general");
}

} // namespace cw::attention
