// A row of the output for each index. A wave takes a stretch of positions, one feature's part of it at a time.
#pragma once

#include "ops/embedding/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::embedding {

template <int WaveSize>
struct UnpooledLookup : KernelDefaults {
    using Arch = Wave<WaveSize>;
    static constexpr int waves = 4;
    static constexpr int threads = waves * WaveSize;
    static constexpr int resident_blocks = WaveSize == 64 ? 4 : 5;

    struct Params {
        Lookup lookup;
        Group group;
        int wave_positions; // at most a lane each
        StrictCheck check;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Lookup& lookup = params.lookup;
        const Bags& bags = lookup.bags;
        if (block >= params.check.first_block) [[unlikely]]
            return params.check.run(block, threads);
        const int64_t wave = block * waves + wave_uniform(wave_index<WaveSize>());
        Range left = Range{0, bags.index_count}.piece(wave, params.wave_positions);
        CW_NO_UNROLL
        while (left.begin < left.end) {
            const int64_t feature = bags.feature_at(left.begin);
            const int64_t next_start = feature < bags.features ? bags.feature_start(feature + 1) : left.end;
            const Range positions = {left.begin, clamped(next_start, left.begin + 1, left.end)};
            copy_rows(params, feature, positions);
            left.begin = positions.end;
        }
    }

  private:
    // Positions in no feature's bags get zeros.
    static CW_DEVICE void copy_rows(const Params& params, int64_t feature, Range positions) {
        const auto& [tables, bags, index_weights, out, pooling, is_strict] = params.lookup;
        const int count = static_cast<int>(positions.length());
        const int lane = lane_index<WaveSize>();
        RowFormat format{};
        uintptr_t lane_row = 0;
        if (is_below(feature, bags.features)) {
            const bool agrees =
                tables.column_offsets.data == nullptr ||
                int64_t{tables.column_offsets[feature + 1]} - tables.column_offsets[feature] == tables.columns;
            const int64_t end = tables.template end_of<WaveSize>(feature, bags.features);
            const Feature table = tables.open(feature, agrees ? tables.columns : 0, end);
            const int64_t position = positions.begin + lane;
            format = table.format;
            if (lane < count) lane_row = tables.row_address(table, bags.indices[position], position, true);
        }

        const Group group = params.group;
        CW_NO_UNROLL
        for (int first = 0; first < count; first += group.count_in(WaveSize)) {
            const int entry = first + group.count_in(lane);
            const uintptr_t row = shuffle(lane_row, entry);
            const int64_t offset = (positions.begin + entry) * out.row_stride;
            out.template write<WaveSize>([=] { return offset; }, tables.columns, group, entry < count,
                                         [&](int pass, bool /*is_first_call*/) CW_INLINE_LAMBDA {
                                             return decode_row(row, format, params.lookup.tables.fp8, group.runs(pass));
                                         });
        }
    }
};

} // namespace cw::embedding
