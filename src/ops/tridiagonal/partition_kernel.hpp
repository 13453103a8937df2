// Reduces each tile of a system to one segment and, given that segment's joints, solves the tile.
//
// A system of one tile is solved in a single launch. A longer one takes two: the first only reduces, and the second
// repeats that, which is cheaper than storing the factors, with the joints that the level above has found meanwhile.
#pragma once

#include <bit>

#include "ops/tridiagonal/forest.hpp"
#include "ops/tridiagonal/leaves.hpp"
#include "ops/tridiagonal/plan.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"

namespace cw::tridiagonal {

template <class LeafKind>
struct PartitionParams {
    using T = typename LeafKind::Scalar;

    typename LeafKind::Params leaves;
    Division division;
    Chain<T> above;          // unused if there is one tile
    RealOf<T>* least_pivots; // for each system; written if there is one tile
    bool solves;
};

// `RoundColumns` is as in Shape. A kernel that never solves keeps no pivot rows, and needs far fewer registers.
template <class LeafKind, int Threads, int ResidentBlocks, int RoundColumns = 0, bool MaySolve = true>
struct Partition : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = Threads;
    // The last block would leave some chips a few registers short.
    static constexpr bool is_cramped =
        (compiling_with<feature::deep_mfma> && std::is_same_v<typename LeafKind::Scalar, Complex<float>>) ||
        (compiling_with<feature::tight_registers> && !MaySolve) || compiling_with<feature::tightest_registers>;
    static constexpr int resident_blocks = is_cramped && ResidentBlocks > 2 ? ResidentBlocks - 1 : ResidentBlocks;
    static constexpr Shape shape{Threads, LeafKind::length, ResidentBlocks, RoundColumns};
    static constexpr int columns = RoundColumns != 0 ? RoundColumns : 1;

    using T = typename LeafKind::Scalar;
    using Trees = Forest<T, Threads, columns>;
    using Params = PartitionParams<LeafKind>;
    using SharedStorage = typename Trees::Storage;

    static CW_DEVICE void run(const Params& params, SharedStorage& storage, int64_t block) {
        admit_next_launch();
        // The second pass runs backwards, and so starts on what the first has left in the cache.
        const bool second_pass = MaySolve && params.solves && params.division.tiles > 1;
        Block work(params, storage, second_pass ? params.division.blocks() - 1 - block : block);

        Round round = work.load(0);
        if constexpr (RoundColumns == 0) {
            work.template take<true>(0, round);
        } else {
            work.factor();
            for (int64_t first = 0; first < params.division.columns; first += columns * params.division.groups) {
                const int64_t following = first + columns * params.division.groups;
                if (columns > 1 && chip_has<feature::tightest_registers>()) { // which has no room for two rounds
                    work.template take<false>(first, round);
                    round = work.load(following);
                    continue;
                }
                const Round next = work.load(following);
                work.template take<false>(first, round);
                round = next;
            }
        }
    }

  private:
    static constexpr int thread_bits = std::countr_zero(unsigned{Threads});

    struct Round {
        typename LeafKind::Values values[columns];
    };

    struct Line {
        int64_t system;
        int64_t group;
        bool real;
    };

    class Block {
      public:
        CW_DEVICE Block(const Params& params, SharedStorage& storage, int64_t block)
            : params_(params), division_(params.division), forest_(storage, division_.height),
              tile_(tile_of(division_, block)),
              first_line_((block - tile_ * division_.blocks_per_tile) * (Threads >> division_.height)),
              leaf_index_(leaf_of_thread(division_)), line_(line(leaf_index_ >> division_.height)),
              leaf_(params.leaves, place()) {}

        CW_DEVICE Round load(int64_t first) const {
            Round round;
            CW_UNROLL
            for (int index = 0; index < columns; ++index) {
                const int64_t column = column_of(first, index);
                round.values[index] = leaf_.load(column - line_.group, column < division_.columns);
            }
            return round;
        }

        // The matrix alone.
        CW_DEVICE void factor() {
            forest_.put(leaf_index_, leaf_.factor(leaf_.load_coefficients()));
            swaps_ = pack_swaps(leaf_.factors());
            forest_.template ascend<true, false>();
            if (is_whole()) forest_.template close<true, false>();
            shared_sync();
            if (leads()) report_segment();
        }

        // One round of columns, up the trees and down again. With `Factors`, the matrix goes up beside them.
        template <bool Factors>
        CW_DEVICE void take(int64_t first, Round& round) {
            typename LeafKind::Coefficients coefficients;
            if constexpr (Factors) coefficients = leaf_.load_coefficients();
            wave_sync(); // or NVIDIA's compiler moves loads past the branch below, and their delays add up
            if (solves() && !is_whole() && leads()) fetch_joints(first);
            if constexpr (Factors) {
                forest_.put(leaf_index_, leaf_.factor(coefficients));
            } else {
                unpack_swaps(leaf_.factors(), swaps_);
            }
            typename Trees::Pairs sides;
            CW_UNROLL
            for (int index = 0; index < columns; ++index) sides[index] = leaf_.forward(round.values[index]);
            forest_.put(leaf_index_, sides);
            forest_.template ascend<Factors, true>();

            if (solves()) {
                if (is_whole()) forest_.template close<Factors, true>();
                forest_.descend();
                finish(first, round);
            } else if (leads()) {
                hand_up_sides(first);
            }
            if (Factors && leads()) report_segment();
            if (!Factors && !is_whole()) shared_sync(); // before the next round's joints arrive
        }

      private:
        static CW_DEVICE int64_t tile_of(const Division& division, int64_t block) {
            if (division.blocks_per_tile == 1) return block;
            return division.tiles == 1 ? 0 : block / division.blocks_per_tile;
        }

        static CW_DEVICE int leaf_of_thread(const Division& division) {
            const int thread = thread_index();
            if (!division.lanes_across) return thread;
            return (thread << division.height & (Threads - 1)) | thread >> (thread_bits - division.height);
        }

        [[nodiscard]] CW_DEVICE bool solves() const { return MaySolve && params_.solves; }
        [[nodiscard]] CW_DEVICE bool is_whole() const { return MaySolve && division_.tiles == 1; }
        // The first leaf of a tree speaks for it to the level above.
        [[nodiscard]] CW_DEVICE bool leads() const { return position() == 0; }
        [[nodiscard]] CW_DEVICE int position() const { return leaf_index_ & ((1 << division_.height) - 1); }

        CW_DEVICE Line line(int tree) const {
            const int64_t index = first_line_ + tree;
            if (division_.groups == 1) return {index, 0, index < division_.systems};
            if (division_.systems == 1) return {0, index, index < division_.groups};
            const int64_t fast_count = division_.systems_fastest ? division_.systems : division_.groups;
            const int64_t slow = index / fast_count;
            const int64_t fast = index - slow * fast_count;
            return {division_.systems_fastest ? fast : slow, division_.systems_fastest ? slow : fast,
                    index < division_.systems * division_.groups};
        }

        CW_DEVICE Place place() const {
            const int64_t first_leaf = tile_ << division_.height;
            return {line_.system, line_.group, first_leaf + position(), line_.real, line(0).system, first_leaf};
        }

        [[nodiscard]] CW_DEVICE int64_t column_of(int64_t first, int index) const {
            return first + index * division_.groups + line_.group;
        }

        CW_DEVICE void report_segment() const {
            if (!line_.real || line_.group != 0) return;
            if (is_whole()) params_.least_pivots[line_.system] = forest_.segment(leaf_index_).least_pivot;
            if (!solves()) copy_numbers(params_.above.segment(line_.system, tile_), forest_.segment(leaf_index_));
        }

        CW_DEVICE void hand_up_sides(int64_t first) const {
            const auto sides = forest_.sides(leaf_index_);
            CW_UNROLL
            for (int index = 0; index < columns; ++index) {
                const int64_t column = column_of(first, index);
                if (line_.real && column < division_.columns) {
                    params_.above.value(line_.system, column, tile_).left = sides[index];
                }
            }
        }

        CW_DEVICE void fetch_joints(int64_t first) {
            CW_UNROLL
            for (int index = 0; index < columns; ++index) {
                const int64_t column = column_of(first, index);
                Joints<T> joints{};
                if (line_.real && column < division_.columns) {
                    copy_numbers(joints, params_.above.value(line_.system, column, tile_));
                }
                forest_.set_joints(leaf_index_, index, joints);
            }
        }

        CW_DEVICE void finish(int64_t first, Round& round) const {
            const auto left = forest_.joint(leaf_index_, 0);
            const auto right = forest_.joint(leaf_index_, 1);
            CW_UNROLL
            for (int index = 0; index < columns; ++index) {
                const int64_t column = column_of(first, index);
                leaf_.finish(column - line_.group, column < division_.columns, round.values[index],
                             {left[index], right[index]});
            }
        }

        const Params& params_;
        const Division& division_;
        Trees forest_;
        int64_t tile_;
        int64_t first_line_;
        int leaf_index_; // within the block
        Line line_;
        LeafKind leaf_;
        uint32_t swaps_ = 0; // the leaf's, while it is kept for later columns
    };
};

} // namespace cw::tridiagonal
