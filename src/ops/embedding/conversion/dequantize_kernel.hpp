// Stored rows to floats. A group of lanes takes a row.
#pragma once

#include "ops/embedding/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::embedding {

template <int WaveSize>
struct DequantizeRows : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 3;

    struct Params {
        Conversion conversion;
        Group group;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Conversion& conversion = params.conversion;
        const Group group = params.group;
        const int64_t row = block * group.count_in(threads) + group.index();
        if (row >= conversion.rows) return;
        const uintptr_t stored = conversion.table + row * conversion.stride;
        CW_NO_UNROLL
        for (int pass = 0; pass < group.passes(conversion.dimension); ++pass) {
            const LaneValues values = decode_row(stored, conversion.format, conversion.fp8, group.runs(pass));
            conversion.values.write_floats(row * conversion.values.row_stride, conversion.dimension, group.runs(pass),
                                           values);
        }
    }
};

} // namespace cw::embedding
