// Dense to BSR: marks the blocks that are not zero, scans their counts, and copies them to their places.
//
// A segment is up to 32 neighbouring blocks of a block row, and belongs to one block of threads. Every block row has at
// least one, which writes its offset.
#include "dispatch/rates.hpp"
#include "dispatch/workspace.hpp"
#include "ops/block_sparse/conversion/units.hpp"
#include "ops/block_sparse/item_kernel.hpp"
#include "platform/device/lane_votes.hpp"
#include "platform/host/device_algorithms.hpp"

namespace cw::block_sparse {
namespace {

struct Segments {
    FromDense problem;
    int blocks; // of a whole one
    int64_t per_row;
    uint32_t* marks;
    int64_t* counts;
    int64_t* places; // the scan of the counts, over all batches

    [[nodiscard]] CW_HOST_DEVICE int64_t per_batch() const { return problem.pattern.rows * per_row; }
    [[nodiscard]] CW_HOST_DEVICE int64_t count() const { return problem.batches.count * per_batch(); }
};

struct SegmentKernel : KernelDefaults {
    using Arch = AnyChip;
    using Params = Segments;
    static constexpr int threads = 64;

    struct Segment {
        Shifts batch;
        int64_t block_row;
        int64_t first_block;
    };

    static CW_DEVICE Segment locate(const Segments& segments, int64_t index) {
        const int64_t in_batch = index % segments.per_batch();
        return {segments.problem.batches.at(index / segments.per_batch()), in_batch / segments.per_row,
                in_batch % segments.per_row * segments.blocks};
    }

    // Deals a region to the threads, neighbours along a row. `visit(column, first_row, row_step)` takes a thread's
    // share of one column.
    template <class Visit>
    static CW_DEVICE void for_each_column(int64_t columns, const Visit& visit) {
        const int across = larger(within_tile(columns, threads), 1);
        const int first_row = thread_index() / across;
        if (first_row >= threads / across) return;
        for (int64_t column = thread_index() % across; column < columns; column += across) {
            visit(column, first_row, threads / across);
        }
    }
};

template <class Unit>
struct MarkBlocks : SegmentKernel {
    struct SharedStorage {
        uint32_t marks;
    };

    static CW_DEVICE void run(const Segments& segments, SharedStorage& shared, int64_t index) {
        const FromDense& problem = segments.problem;
        const Segment own = locate(segments, index);
        const int blocks = within_tile(problem.pattern.b_blocks - own.first_block, segments.blocks);
        const uint32_t magnitude = problem.dense.first.dtype == CW_F32 ? 0x7FFFFFFFU : 0x7FFF7FFFU;
        if (thread_index() == 0) shared.marks = 0;
        block_sync();

        for_each_column(blocks * problem.width, [&](int64_t column, int first_row, int row_step) CW_INLINE_LAMBDA {
            uint32_t bits = 0;
            for (int64_t row = first_row; row < problem.height; row += row_step) {
                const auto unit = load<Unit>(
                    dense_at(problem, own.batch, own.block_row, row, own.first_block * problem.width + column));
                CW_UNROLL
                for (const uint32_t word : unit.values) bits |= word;
            }
            if ((bits & magnitude) != 0) atomic_or(&shared.marks, 1U << column / problem.width);
        });
        block_sync();
        if (thread_index() != 0) return;
        segments.marks[index] = shared.marks;
        segments.counts[index] = count_votes(shared.marks);
        if (index == 0) segments.counts[segments.count()] = 0; // whose place is the total
    }
};

template <class Unit>
struct CopyBlocks : SegmentKernel {
    static CW_DEVICE void run(const Segments& segments, SharedStorage& /*shared*/, int64_t index) {
        const FromDense& problem = segments.problem;
        const Pattern& pattern = problem.pattern;
        const Segment own = locate(segments, index);
        const uint32_t marks = segments.marks[index];
        const int64_t first_place = segments.places[index] - segments.places[index - index % segments.per_batch()];
        if (own.first_block == 0 && thread_index() == 0) {
            (pattern.offsets + own.batch.offsets).set(own.block_row, smaller(first_place, pattern.terms));
        }

        for_each_column(
            segments.blocks * problem.width, [&](int64_t column, int first_row, int row_step) CW_INLINE_LAMBDA {
                const auto block = static_cast<int>(column / problem.width);
                const int64_t in_block = column % problem.width;
                const int64_t place = first_place + count_votes_below(marks, block);
                if ((marks >> block & 1U) == 0 || place >= pattern.terms) return;
                if (in_block == 0 && first_row == 0)
                    (pattern.b_indices + own.batch.indices).set(place, own.first_block + block);
                for (int64_t row = first_row; row < problem.height; row += row_step) {
                    const void* source =
                        dense_at(problem, own.batch, own.block_row, row, own.first_block * problem.width + column);
                    store(value_at(problem, own.batch, place, row, in_block), load_constant<Unit>(source));
                }
            });
    }
};

// `per_matrix` blocks of threads pad each matrix's tail, and the first writes its last offset and its count.
template <class Unit>
struct FinishMatrices : ItemKernel {
    struct Params {
        Segments segments;
        int64_t per_matrix;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Segments& segments = params.segments;
        const FromDense& problem = segments.problem;
        const Pattern& pattern = problem.pattern;
        const int64_t matrix = block / params.per_matrix;
        const Shifts batch = problem.batches.at(matrix);
        const int64_t* places = segments.places + matrix * segments.per_batch();
        const int64_t found = pattern.rows == 0 ? 0 : places[segments.per_batch()] - places[0];
        const int64_t own = item_of(block % params.per_matrix);
        if (own == 0) {
            (pattern.offsets + batch.offsets).set(pattern.rows, smaller(found, pattern.terms));
            if (problem.count != nullptr) {
                problem.count[batch.c] = found;
            } else if (found > pattern.terms && problem.bad_count != nullptr) {
                atomic_add(problem.bad_count, found - pattern.terms);
            }
        }

        const int64_t units = problem.height * problem.width;
        for (int64_t unit = found * units + own; unit < pattern.terms * units; unit += params.per_matrix * threads) {
            const int64_t in_block = unit % units;
            if (in_block == 0) (pattern.b_indices + batch.indices).set(unit / units, 0);
            store(value_at(problem, batch, unit / units, in_block / problem.width, in_block % problem.width), Unit{});
        }
    }
};

struct GeneralFromDense {
    using Arch = AnyChip;

    // `workspace` may be null, to learn its size.
    struct Plan {
        Segments segments;
        void* scratch;
        WorkspaceLayout layout;

        Plan(const FromDense& problem, void* workspace) {
            constexpr int64_t elements_a_segment = 4096;
            const auto blocks =
                static_cast<int>(std::clamp<int64_t>(elements_a_segment / problem.height / problem.width, 1, 32));
            segments = {problem, blocks, std::max<int64_t>(divide_up(problem.pattern.b_blocks, blocks), 1)};
            const int64_t entries = segments.count() + 1;
            const auto part = [&](size_t bytes) -> void* {
                const size_t offset = layout.add(bytes);
                return workspace != nullptr ? workspace_part(workspace, offset) : nullptr;
            };
            segments.marks = static_cast<uint32_t*>(part(entries * sizeof(uint32_t)));
            segments.counts = static_cast<int64_t*>(part(entries * sizeof(int64_t)));
            segments.places = static_cast<int64_t*>(part(entries * sizeof(int64_t)));
            scratch = part(platform::scan_scratch_bytes(entries));
        }
    };

    static Offer assess(const Device& device, const FromDense& problem) {
        return Offer::accept(5 * launch_cost + bytes_of(problem) / rates_of(device).memory_bytes,
                             Plan(problem, nullptr).layout.bytes());
    }

    static void launch(const Queue& queue, const FromDense& problem, void* workspace) {
        const Plan plan(problem, workspace);
        dispatch_unit(problem, [&]<class Unit>(Unit, const FromDense& units) {
            Segments segments = plan.segments;
            segments.problem = units;
            if (segments.count() != 0) {
                cw::launch<MarkBlocks<Unit>>(queue, {segments.count()}, segments);
                platform::exclusive_sums(queue, segments.counts, segments.places, segments.count() + 1, plan.scratch);
                cw::launch<CopyBlocks<Unit>>(queue, {segments.count()}, segments);
            }
            const int64_t per_matrix =
                std::clamp(ItemKernel::grid_for(units.pattern.terms * units.height * units.width).blocks, int64_t{1},
                           divide_up(int64_t{8} * queue.device.compute_units, units.batches.count));
            cw::launch<FinishMatrices<Unit>>(queue, {units.batches.count * per_matrix}, {segments, per_matrix});
        });
    }
};

} // namespace

void add_from_dense_instance(Table<FromDense>& table) { table.add<GeneralFromDense>("general"); }

} // namespace cw::block_sparse
