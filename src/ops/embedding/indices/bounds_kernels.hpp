// The bounds check. Offsets are repaired as one thread going through the bags in order would, which makes each the
// greatest so far; that is a scan, in two launches. A third checks the indices against their features.
#pragma once

#include "ops/embedding/problem.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::embedding {

CW_DEVICE void report_faults(const BoundsCheck& check, int64_t faults) {
    if (faults == 0 || check.warning == nullptr) return;
    check.repairs() ? atomic_add(check.warning, faults) : atomic_max<int64_t>(check.warning, 1);
}

// Each thread owns a stretch of the offsets, the last offset apart.
struct OffsetScan : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int most_blocks = threads;

    struct Params {
        BoundsCheck check;
        int64_t stretch; // at least 2
        int64_t* block_maxima;
    };

    struct SharedStorage {
        int64_t maxima[threads];
    };

    static CW_DEVICE Range stretch_of(const Params& params, int64_t block) {
        return Range{0, params.check.bags.count}.piece(block * threads + thread_index(), params.stretch);
    }

    static CW_DEVICE int64_t stretch_maximum(const Params& params, int64_t block) {
        const Range stretch = stretch_of(params, block);
        int64_t maximum = 0;
        for (int64_t bag = stretch.begin; bag < stretch.end; ++bag)
            maximum = larger(maximum, params.check.bags.offsets[bag]);
        return maximum;
    }

    // Leaves in each thread's slot the greatest of the values up to its own.
    static CW_DEVICE void running_maximum(SharedStorage& shared, int64_t value) {
        const int thread = thread_index();
        CW_NO_UNROLL
        for (int distance = 1; distance <= threads; distance *= 2) {
            shared_sync();
            shared.maxima[thread] = value;
            shared_sync();
            if (thread >= distance) value = larger(value, shared.maxima[thread - distance]);
        }
    }
};

struct FindOffsetMaxima : OffsetScan {
    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        running_maximum(shared, stretch_maximum(params, block));
        if (thread_index() != 0) return;
        params.block_maxima[block] = shared.maxima[threads - 1];
        if (block == 0 && params.check.warning != nullptr) *params.check.warning = 0;
    }
};

struct RepairOffsets : OffsetScan {
    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const BoundsCheck& check = params.check;
        const Bags& bags = check.bags;
        const int thread = thread_index();
        running_maximum(shared, thread < block ? params.block_maxima[thread] : 0);
        int64_t greatest = shared.maxima[threads - 1];
        running_maximum(shared, stretch_maximum(params, block));
        if (thread != 0) greatest = larger(greatest, shared.maxima[thread - 1]);

        // A bag is at fault if its end moves, and the first bag also if its start does.
        int64_t faults = 0;
        const Range stretch = stretch_of(params, block);
        for (int64_t bag = stretch.begin; bag < stretch.end; ++bag) {
            const int64_t given = bags.offsets[bag];
            greatest = smaller(larger(greatest, given), bags.index_count);
            if (given == greatest) continue;
            faults = bag == 1 ? 1 : faults + 1;
            if (check.repairs()) bags.offsets.set(bag, greatest);
        }
        if (block == 0 && thread == 0 && bags.offsets[bags.count] != bags.index_count) {
            ++faults;
            if (check.repairs()) bags.offsets.set(bags.count, bags.index_count);
        }
        report_faults(check, faults);
    }
};

struct RepairIndices : KernelDefaults {
    using Arch = AnyChip;
    using Params = BoundsCheck;
    static constexpr int threads = 256;
    static constexpr int thread_indices = 4;

    static CW_DEVICE void run(const Params& check, SharedStorage& /*shared*/, int64_t block) {
        const Bags& bags = check.bags;
        const int64_t first = block * threads * thread_indices + thread_index();
        int64_t indices[thread_indices];
        CW_UNROLL
        for (int turn = 0; turn < thread_indices; ++turn) {
            const int64_t position = first + turn * threads;
            indices[turn] = position < bags.index_count ? bags.indices[position] : pruned;
        }

        int64_t faults = 0;
        int64_t feature = 0;
        int64_t feature_end = 0;
        CW_UNROLL
        for (int turn = 0; turn < thread_indices; ++turn) {
            const int64_t position = first + turn * threads;
            if (position >= bags.index_count) break;
            if (position >= feature_end) {
                feature = bags.feature_at(position);
                feature_end = feature < bags.features ? bags.feature_start(feature + 1) : bags.index_count;
            }
            if (!is_below(feature, bags.features) || indices[turn] == pruned) continue;
            if (indices[turn] >= 0 && indices[turn] < check.rows[feature]) continue;
            ++faults;
            if (check.repairs()) bags.indices.set(position, 0);
        }
        report_faults(check, faults);
    }
};

} // namespace cw::embedding
