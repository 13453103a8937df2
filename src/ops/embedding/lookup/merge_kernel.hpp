// Adds up, in a fixed order, the parts of bags that were split across blocks. A block takes one bag.
#pragma once

#include "ops/embedding/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::embedding {

template <int WaveSize>
struct MergeParts : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int threads = 256;

    struct Params {
        Lookup lookup;
        float* partial_sums; // [parts, batch, columns]
        int parts;
    };

    struct SharedStorage {
        RunValues partial_sums[threads];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Lookup& lookup = params.lookup;
        const int64_t feature = block / lookup.bags.batch;
        const int64_t sample = block % lookup.bags.batch;
        const Columns columns = lookup.tables.columns_of(feature);
        if (columns.count == 0) return;

        const Matrix partial_sums = {params.partial_sums, CW_F32, lookup.tables.columns, 1};
        const Group group = Group::for_dimension(columns.count, WaveSize);
        const auto add_parts = [&](int pass, bool /*is_first_call*/) CW_INLINE_LAMBDA {
            LaneValues sums = {};
            for (int part = group.index(); part < params.parts; part += group.count_in(threads)) {
                const int64_t offset = (part * lookup.bags.batch + sample) * partial_sums.row_stride + columns.first;
                const LaneValues terms = partial_sums.read(offset, columns.count, group.runs(pass));
                CW_UNROLL
                for (int run = 0; run < lane_runs; ++run) {
                    CW_UNROLL
                    for (int column = 0; column < run_columns; ++column)
                        sums.runs[run][column] += terms.runs[run][column];
                }
            }
            add_up_groups(sums, group, shared.partial_sums);
            return sums;
        };
        const int64_t offset = sample * lookup.out.row_stride + lookup.out.feature_offset(feature, columns.first);
        lookup.out.template write<WaveSize>([=] { return offset; }, columns.count, group, group.index() == 0,
                                            add_parts);
    }
};

} // namespace cw::embedding
