// The launches before the weight gradient's product.
#pragma once

#include "ops/moe/weight_gradient/problem.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/block_scan.hpp"

namespace cw::moe {

// Where each expert's entries are in the list, and its rows in the copies.
struct ExpertRuns {
    SortedList list;
    int step_rows;
    int most_steps;
    int* tiles_after;  // of each expert: how many of the list's tiles there are from its first on; 0 if it has none
    int* end_tiles;    // likewise
    int* first_steps;  // one more than the experts
    int* step_experts; // of each step
    int64_t* bad;
};

// One block.
template <int WaveSize>
struct FindExpertRuns : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = ExpertRuns;
    static constexpr int threads = 512;

    struct SharedStorage {
        BlockScan<int, WaveSize, threads> steps;
    };

    static CW_DEVICE void run(const ExpertRuns& runs, SharedStorage& shared, int64_t /*block*/) {
        admit_next_launch();
        const SortedList& list = runs.list;
        const int tiles = divide_up(list.length(), list.tile_size.value);
        for (int expert = thread_index(); expert < list.experts; expert += threads)
            runs.tiles_after[expert] = runs.end_tiles[expert] = 0;
        block_sync();
        mark_edges(runs, tiles);
        block_sync();

        int done = 0;
        CW_NO_UNROLL
        for (int first = 0; first < list.experts; first += threads) {
            const int expert = first + thread_index();
            int steps = 0;
            if (expert < list.experts) {
                const int own_tiles = larger(runs.end_tiles[expert] - (tiles - runs.tiles_after[expert]), 0);
                // An expert with no pair has a step of zeros, which gives its gradient.
                steps = larger(divide_up(own_tiles * list.tile_size.value, runs.step_rows), 1);
            }
            // Only the runs of a list that is out of order overlap. They are cut, and leave a step for each expert.
            const auto sums = shared.steps.run(
                steps, [&](int one, int other) CW_INLINE_LAMBDA { return smaller(one + other, runs.most_steps); });
            if (expert < list.experts)
                runs.first_steps[expert + 1] =
                    smaller(done + sums.inclusive, runs.most_steps - (list.experts - 1 - expert));
            done = smaller(done + sums.total, runs.most_steps);
            shared_sync(); // frees the scan
        }
        if (thread_index() == 0) runs.first_steps[0] = 0;
        block_sync();
        for (int expert = wave_index<WaveSize>(); expert < list.experts; expert += threads / WaveSize) {
            for (int step = runs.first_steps[expert] + lane_index<WaveSize>(); step < runs.first_steps[expert + 1];
                 step += WaveSize)
                runs.step_experts[step] = expert;
        }
    }

  private:
    static CW_DEVICE void mark_edges(const ExpertRuns& runs, int tiles) {
        const SortedList& list = runs.list;
        int descents = 0;
        for (int tile = thread_index(); tile < tiles; tile += threads) {
            const int expert = list.expert_ids.read(tile);
            const int before = tile > 0 ? list.expert_ids.read(tile - 1) : -1;
            const int after = tile + 1 < tiles ? list.expert_ids.read(tile + 1) : -1;
            if (!list.has_expert(expert)) continue;
            if (before != expert) atomic_max(runs.tiles_after + expert, tiles - tile);
            if (after != expert) atomic_max(runs.end_tiles + expert, tile + 1);
            descents += list.has_expert(before) && before > expert ? 1 : 0;
        }
        add_to_counter(runs.bad, descents);
    }
};

// A team of lanes copies a row of both operands.
struct CopyPairRows : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256, team = 64, block_rows = threads / team;
    static constexpr int resident_blocks = 4;

    struct Copy {
        PairRows from;
        void* to;
        int64_t pitch;
    };

    struct Params {
        ExpertRuns runs;
        Copy copies[2];
        int64_t blocks;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const ExpertRuns& runs = params.runs;
        const SortedList& list = runs.list;
        list.count_bad(runs.bad, block, params.blocks, threads);
        const int row = static_cast<int>(block) * block_rows + wave_index<team>(), step = row / runs.step_rows;
        if (step >= load_constant<int>(runs.first_steps + list.experts)) return;

        const int expert = load_constant<int>(runs.step_experts + step), length = list.length();
        const int first_tile = divide_up(length, list.tile_size.value) - load_constant<int>(runs.tiles_after + expert);
        const int entry =
            first_tile * list.tile_size.value + row - load_constant<int>(runs.first_steps + expert) * runs.step_rows;
        const bool is_own = entry < length && list.expert_of(entry) == expert;
        const Pair pair = is_own ? list.pair_at(entry, length, list.live_tokens()) : Pair{};
        const float scale = is_own ? list.weight_at(entry, length) : 0;
        with_float_type(params.copies[0].from.matrix.first.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            copy_row<T>(params.copies[0], pair, scale, row);
            copy_row<T>(params.copies[1], pair, scale, row);
        });
    }

  private:
    template <class T>
    static CW_DEVICE void copy_row(const Copy& copy, Pair pair, float scale, int row) {
        constexpr int batch = 4, length = per_chunk<T>;
        using Values = Vector<T, length>;
        const OutputMatrix& from = copy.from.matrix;
        const T* const source = static_cast<const T*>(from.at(pair.token(), pair.slot(), 0).data);
        T* const destination = static_cast<T*>(copy.to) + row * copy.pitch;
        const int columns = copy.from.columns, in_chunks = from.has_chunks ? columns / length * length : 0;
        const bool scales = copy.from.is_scaled && pair.exists();
        CW_NO_UNROLL
        for (int first = lane_index<team>() * length; first < in_chunks; first += batch * team * length) {
            Chunk chunks[batch] = {};
            CW_UNROLL
            for (int turn = 0; turn < batch; ++turn) {
                const int column = first + turn * team * length;
                if (column < in_chunks && pair.exists()) chunks[turn] = load_constant<Chunk>(source + column);
            }
            CW_UNROLL
            for (int turn = 0; turn < batch; ++turn) {
                if (scales) {
                    auto floats = to_floats(bit_cast<Values>(chunks[turn]));
                    CW_UNROLL
                    for (float& value : floats.values) value *= scale;
                    chunks[turn] = bit_cast<Chunk>(from_floats<T>(floats));
                }
                const int column = first + turn * team * length;
                if (column < in_chunks) store(destination + column, chunks[turn]);
            }
        }
        CW_NO_UNROLL
        for (int column = in_chunks + lane_index<team>(); column < round_up(columns, length); column += team) {
            const T value = pair.exists() && column < columns ? source[column * from.column_stride] : T{};
            destination[column] = scales && column < columns ? from_float<T>(to_float(value) * scale) : value;
        }
    }
};

} // namespace cw::moe
