// MFMA, on CDNA. The tuned kernels run two waves on a SIMD, so that one multiplies while the other is in its softmax.
#include "ops/attention/instances.hpp"

namespace cw::attention {

struct MfmaForward64 : Defaults {
    static constexpr int size = 64;
    static constexpr int other_lines = 64;
    static constexpr int fragments = 2;
    static constexpr int waves = 8;
    static constexpr double efficiency = 0.35;
};

struct MfmaForward128 : Defaults {
    static constexpr int size = 128;
    static constexpr int other_lines = 32;
    static constexpr int fragments = 2;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.4;
};

// One wave a SIMD, with all its 512 registers.
struct MfmaForwardGeneral : Defaults {
    static constexpr int size = 256;
    static constexpr int other_lines = 32;
    static constexpr int fragments = 2;
    static constexpr double efficiency = 0.3;
};

// Two fragments a wave share each operand from LDS. An operand for every MFMA would take all its bandwidth.
struct MfmaBackward64 : Defaults {
    static constexpr int size = 64;
    static constexpr int other_lines = 32;
    static constexpr int fragments = 2;
    static constexpr int resident = 2;
    static constexpr double efficiency = 0.35;
};

// The sums of dK and dV leave no registers for a second fragment.
struct MfmaBackward128 : Defaults {
    static constexpr int size = 128;
    static constexpr int other_lines = 32;
    static constexpr int waves = 8;
    static constexpr double efficiency = 0.3;
};

struct MfmaQueryBackward128 : MfmaBackward128 {
    static constexpr int fragments = 2;
};

struct MfmaBackwardGeneral : Defaults {
    static constexpr int size = 256;
    static constexpr int other_lines = 32;
    static constexpr double efficiency = 0.15;
};

using MfmaBias = BiasTiling<2>;

// gfx950's LDS holds twice the lines, over which a step's barriers and bookkeeping are shared.
template <class Configuration>
struct Longer : Configuration {
    static constexpr int other_lines = 2 * Configuration::other_lines;
};

void add_mfma_instances(Table<Forward>& table) {
    add_pipelined_instances(table);
    add_forward_rows<MfmaFragment, MfmaForward64>(table, "mfma_64");
    add_forward_rows<MfmaFragment, MfmaForward128>(table, "mfma_128");
    add_forward_rows<MfmaFragment, MfmaForwardGeneral>(table, "general");
    add_forward_rows<DeepMfmaFragment, MfmaForward64>(table, "mfma_64");
    add_forward_rows<DeepMfmaFragment, Longer<MfmaForward128>>(table, "mfma_128");
    add_forward_rows<DeepMfmaFragment, Longer<MfmaForwardGeneral>>(table, "general");
}

void add_mfma_instances(Table<Backward>& table) {
    add_rows<BackwardRow<MfmaFragment, MfmaBackward64, MfmaBias>>(table, "mfma_64");
    add_rows<BackwardRow<MfmaFragment, MfmaBackward128, MfmaBias, MfmaQueryBackward128>>(table, "mfma_128");
    add_rows<BackwardRow<MfmaFragment, MfmaBackwardGeneral, MfmaBias>>(table, "general");
    add_rows<BackwardRow<DeepMfmaFragment, Longer<MfmaBackward64>, MfmaBias>>(table, "mfma_64");
    add_rows<BackwardRow<DeepMfmaFragment, Longer<MfmaBackward128>, MfmaBias, MfmaQueryBackward128>>(table, "mfma_128");
    add_rows<BackwardRow<DeepMfmaFragment, Longer<MfmaBackwardGeneral>, MfmaBias>>(table, "general");
    table.add<SlicedBackwardRow<MfmaFragment, MfmaBias>>("sliced");
    table.add<SlicedBackwardRow<DeepMfmaFragment, MfmaBias>>("sliced");
}

} // namespace cw::attention
