// Finds a mask's extents. See mask_extents.hpp.
#include <cmath>

#include "ops/attention/plan.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/wave.hpp"

namespace cw::attention {

// A block for each extent, and a team of lanes for each row.
struct FindMaskExtents : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 1024, lanes = 32, teams = threads / lanes;

    struct Params {
        View bias; // with one row, if the queries share it
        MaskExtent* extents;
        int blocks; // of a batch
    };

    struct SharedStorage {
        MaskExtent of_teams[teams];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        admit_next_launch();
        const int first_row = static_cast<int>(block % params.blocks) * MaskExtents::block_queries;
        const Matrix bias = params.bias.of(block / params.blocks, 0).from(first_row);
        const int rows = smaller(bias.rows, MaskExtents::block_queries);
        MaskExtent extent{no_lines, {0, INT32_MAX}};
        CW_NO_UNROLL
        for (int first = 0; first < rows; first += teams)
            extent = both(extent, of_row(bias.from(smaller(first + thread_index() / lanes, rows - 1))));
        if (thread_among<lanes>() == 0) shared.of_teams[thread_index() / lanes] = extent;
        shared_sync();
        extent = lane_reduce<lanes>(shared.of_teams[thread_among<lanes>()],
                                    [](MaskExtent first, MaskExtent second) { return both(first, second); });
        if (thread_index() == 0) store(params.extents + block, extent);
    }

  private:
    static constexpr int run_keys = 8;
    using Terms = Vector<float, run_keys>;

    static CW_DEVICE MaskExtent both(const MaskExtent& first, const MaskExtent& second) {
        return {first.seen.joined(second.seen), first.clear.within(second.clear)};
    }

    static CW_DEVICE MaskExtent of_row(const Matrix& row) {
        Range seen = no_lines, zeros = no_lines;
        int zero_count = 0;
        for (int first = thread_among<lanes>() * run_keys; first < row.columns; first += lanes * run_keys) {
            const Terms terms = read_terms(row.from(0, first));
            CW_UNROLL
            for (int next = 0; next < run_keys; ++next) {
                const Range key{first + next, first + next + 1};
                const bool exists = key.begin < row.columns;
                if (exists && terms[next] != -INFINITY) seen = seen.joined(key);
                if (exists && terms[next] == 0) zeros = zeros.joined(key);
                zero_count += exists && terms[next] == 0 ? 1 : 0;
            }
        }
        const auto join = [](Range first, Range second) { return first.joined(second); };
        zeros = lane_reduce<lanes>(zeros, join);
        return {lane_reduce<lanes>(seen, join), lane_sum<lanes>(zero_count) == zeros.count() ? zeros : Range{0, 0}};
    }

    static CW_DEVICE Terms read_terms(const Matrix& row) {
        if (row.dtype != CW_BOOL) {
            const AnyFloats first = row.floats_at(0);
            if (!row.has_chunks) return first.gather<run_keys>(row.column_bytes / float_bytes(row.dtype), row.columns);
            return bit_cast<Terms>(Vector<Vector<float, 4>, 2>{first.read<4>(), (first + 4).read<4>()});
        }
        Vector<uint8_t, run_keys> visible;
        if (row.has_chunks) {
            visible = load<Vector<uint8_t, run_keys>>(row.data);
        } else {
            CW_UNROLL
            for (int next = 0; next < run_keys; ++next)
                visible[next] = load<uint8_t>(row.at(0, smaller(next, row.columns - 1)));
        }
        Terms terms;
        CW_UNROLL
        for (int next = 0; next < run_keys; ++next) terms[next] = visible[next] != 0 ? 0 : -INFINITY;
        return terms;
    }
};

namespace {

int batches_of(const Inputs& in) { return in.bias.batch_bytes != 0 ? in.batches : 1; }
int rows_of(const Inputs& in) { return in.bias.first.row_bytes != 0 ? in.queries.longest : 1; }
int blocks_of(const Inputs& in) { return divide_up(rows_of(in), MaskExtents::block_queries); }

} // namespace

size_t mask_extent_bytes(const Inputs& in) {
    if (!in.bias.present() || in.bias.head_bytes != 0 || in.queries.longest == 0) return 0;
    return round_up(sizeof(MaskExtent) * batches_of(in) * blocks_of(in), CW_WORKSPACE_ALIGNMENT);
}

MaskExtents find_mask_extents(const Queue& queue, const Inputs& in, void* workspace) {
    if (mask_extent_bytes(in) == 0) return {};
    FindMaskExtents::Params params{in.bias, static_cast<MaskExtent*>(workspace), blocks_of(in)};
    params.bias.first.rows = rows_of(in);
    launch<FindMaskExtents>(queue, {int64_t{batches_of(in)} * params.blocks}, params);
    return {params.extents, batches_of(in) > 1 ? params.blocks : 0, params.blocks > 1 ? 1 : 0};
}

} // namespace cw::attention
