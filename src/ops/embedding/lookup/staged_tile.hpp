// What a block of the pooled lookup keeps in shared memory: its tile of one feature's bags, and that feature's table.
// Both are read and checked once, side by side, and then hold no registers.
#pragma once

#include "ops/embedding/lookup/schedule.hpp"
#include "ops/embedding/problem.hpp"
#include "platform/device/prefetch.hpp"

namespace cw::embedding {

template <int WaveSize, int Threads>
struct StagedTile {
    static constexpr int wave_size = WaveSize;
    static constexpr int threads = Threads;
    static constexpr int waves = Threads / WaveSize;

    Vector<float, WaveSize == 64 ? 4 : 8> partial_sums[threads]; // on CDNA, shared memory limits the resident blocks
    Range bags[threads];
    int short_lengths[threads];
    float factors[threads]; // of each bag's sum

    // A step's rows and weights, one from each lane.
    uintptr_t addresses[threads];
    float weights[threads];

    Feature feature;
    int64_t out_offset;
    int dimension;
    int bag_count;
    Group group;
    bool is_plain; // one pass over aligned rows, to a float output
    bool has_whole_runs;
    Vector<uint8_t, waves> has_long_bags;

    // Part p of a bag goes p batches further down the output.
    CW_DEVICE void stage(const Lookup& lookup, const Schedule& schedule, int64_t block) {
        bool is_long = false;
        short_lengths[thread_index()] = -1;
        const int wave_start = thread_index() & -WaveSize;
        if (wave_start < schedule.light.bags || wave_start == threads - WaveSize) {
            const Place place = schedule.locate<WaveSize>(lookup.bags, block);
            if (thread_index() < place.bags) is_long = stage_bag(lookup, place, schedule.parts);
            if (wave_start == threads - WaveSize) {
                const int64_t table_end = lookup.tables.end_of<WaveSize>(place.feature, lookup.bags.features);
                if (thread_index() == threads - 1) {
                    dimension = 0;
                    if (place.bags != 0) stage_feature(lookup, place, table_end);
                }
            }
        }
        const bool any_long = ballot(is_long) != 0;
        if (lane_index<WaveSize>() == 0) has_long_bags[wave_index<WaveSize>()] = any_long ? 1 : 0;
        shared_sync();
    }

    [[nodiscard]] CW_DEVICE bool has_long_bag() const { return bit_cast<uint32_t>(has_long_bags) != 0; }

    // -1 for a long bag, or past the last.
    [[nodiscard]] CW_DEVICE int short_length(int bag) const { return short_lengths[bag]; }

    // At or after `bag`; the count if there is none.
    [[nodiscard]] CW_DEVICE int next_long_bag(int bag) const {
        if (!has_long_bag()) return bag_count;
        CW_NO_UNROLL
        while (bag < bag_count && short_length(bag) >= 0) ++bag;
        return bag;
    }

  private:
    // A group takes a step for about 8 indices, and sharing a bag costs the whole block a step and a half.
    static constexpr int indices_worth_sharing = 12;

    // Returns whether the bag is long.
    CW_DEVICE bool stage_bag(const Lookup& lookup, Place place, int parts) {
        const Bags& all = lookup.bags;
        const int64_t bag = place.feature * all.batch + place.first_sample + thread_index();
        Range positions = {all.offsets[bag], all.offsets[bag + 1]};

        const bool end_moves = all.takes_every_index && bag + 1 == all.count && positions.end != all.index_count;
        if (end_moves || positions.begin < 0 || positions.begin > positions.end || positions.end > all.index_count) {
            const Range given = {positions.begin, end_moves ? all.index_count : positions.end};
            positions.begin = clamped(given.begin, 0, all.index_count);
            positions.end = clamped(given.end, positions.begin, all.index_count);
            if (place.part == 0) lookup.tables.count_bad();
        }

        const bool averages = lookup.pooling == CW_POOLING_MEAN && positions.length() != 0;
        factors[thread_index()] = averages ? 1 / static_cast<float>(positions.length()) : 1;
        if (parts > 1) positions = positions.piece(place.part, divide_up(positions.length(), parts));
        bags[thread_index()] = positions;
        // Or a group would wait for memory twice in a row: for its bag's first indices, and then for their rows.
        if (positions.length() != 0) prefetch(all.indices.data + positions.begin * all.indices.stride_bytes);
        if (positions.length() > indices_worth_sharing * place.bags) return true;
        short_lengths[thread_index()] = static_cast<int>(positions.length());
        return false;
    }

    CW_DEVICE void stage_feature(const Lookup& lookup, Place place, int64_t table_end) {
        const Matrix& out = lookup.out;
        const Columns columns = lookup.tables.columns_of(place.feature);
        const Feature opened = lookup.tables.open(place.feature, columns.count, table_end);
        feature = opened;
        out_offset = (place.part * lookup.bags.batch + place.first_sample) * out.row_stride +
                     out.feature_offset(place.feature, columns.first);
        dimension = columns.count;
        bag_count = place.bags;
        group = Group::for_dimension(columns.count, WaveSize);
        is_plain = columns.count <= WaveSize * lane_runs * run_columns && opened.format.wide && !out.is_quantised();
        has_whole_runs = out.has_whole_runs(out_offset, columns.count);
        if (columns.count == 0 && place.first_sample == 0 && place.part == 0) lookup.tables.count_bad();
    }
};

} // namespace cw::embedding
