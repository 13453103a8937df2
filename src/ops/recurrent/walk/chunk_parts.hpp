// What the walkers on matrix units share.
#pragma once

#include "ops/recurrent/pair_decays.hpp"
#include "ops/recurrent/walk/fragment_state.hpp"
#include "ops/recurrent/walk/results.hpp"

namespace cw::recurrent {

// What an instance chooses.
template <int Chunk, int Size, int Resident, int KeyStages = 1, int Preparers = 0>
struct WalkShape {
    static constexpr int chunk = Chunk; // tokens
    static constexpr int size = Size;   // the most keys
    static constexpr int resident = Resident;
    // The keys are in use for a whole chunk, so with one stage they cannot be sent straight to their tile before its
    // end.
    static constexpr int key_stages = KeyStages;
    // Teams that work on the keys alone, ahead of those that hold the state: see delta_rule/staged_kernel.hpp.
    static constexpr int preparers = Preparers;
    static constexpr int system_stages = Preparers > 0 ? KeyStages : 1;
};

template <class UnitType, class Shape>
struct ChunkWalker : Shape {
    using Unit = UnitType;
    using Arch = typename Unit::Arch;
    using Fragment = typename Unit::Fragment;
    using Sums = typename Unit::Sums;
    using State = FragmentState<Unit, Shape::size>;
    using Output = Results<typename Unit::Element, Shape::chunk, walk_waves * Arch::wave_size>;
    static constexpr int wave_size = Arch::wave_size;
    static constexpr int threads = walk_waves * wave_size;
    static constexpr int fragments = Shape::chunk / fragment_size;
    static constexpr unsigned promises = promise::no_spills | promise::matrix_instructions;

    using ValueTile = typename Unit::template Tile<Shape::chunk, slab_lines>;
    using KeyTile = typename Unit::template Tile<Shape::chunk, Shape::size>;
    using KeysAcross = typename Unit::template Across<Shape::chunk, Shape::size>;
    using PairTile = typename Unit::template Across<Shape::chunk, Shape::chunk>;
    using ValueFeed = typename Unit::template Feed<Shape::chunk, slab_lines, threads>;
    template <bool LandsAcross>
    using KeyFeed = typename Unit::template Feed<Shape::chunk, Shape::size, threads, LandsAcross>;

    struct Sources {
        typename Unit::Source input, q, k;

        CW_DEVICE void prefetch_maps() const {
            if constexpr (Unit::waves > 1) {
                if (thread_index() >= 3) return;
                prefetch_tensor_map((thread_index() == 0 ? input : thread_index() == 1 ? q : k).map);
            }
        }

        static Sources of(const Walk& walk) {
            if (walk.length() == 0) return {};
            using Source = typename Unit::Source;
            // SSD in reverse is SSD, with each side's coefficients taken by the other.
            const bool trades = walk.reverse && walk.rule == Rule::ssd;
            return {Source::make(walk.input, walk.batch, walk.heads, Shape::chunk),
                    Source::make(trades ? walk.k : walk.q, walk.batch, walk.groups, Shape::chunk),
                    Source::make(trades ? walk.q : walk.k, walk.batch, walk.groups, Shape::chunk)};
        }
    };

    static CW_DEVICE int wave() { return wave_of_team<wave_size>(); }
    static CW_DEVICE int thread() { return thread_among<threads>(); }

    static CW_DEVICE Window value_window(const Job& job, const Piece& piece) {
        return {job.row, job.head, job.first_token + piece.begin, job.first_line(), piece.size};
    }
    static CW_DEVICE Window key_window(const Job& job, const Piece& piece) {
        return {job.row, job.group, job.first_token + piece.begin, 0, piece.size};
    }

    // A wave's 16 values of each token, with the tokens as the other lines.
    static CW_DEVICE void read_values(Packed<Fragment> (&values)[fragments], ValueTile& tile) {
        CW_UNROLL
        for (int index = 0; index < fragments; ++index)
            values[index] = Fragment::template read_packed<true>(tile, State::first_line(), index * fragment_size);
    }

    // A result is rounded to nearest even.
    static CW_DEVICE void put_values(ValueTile& tile, int index, const Sums& sums) {
        Unit::template put<true>(tile, State::first_line(), index * fragment_size,
                                 from_floats<typename Unit::Element>(bit_cast<Floats<Fragment>>(sums)));
    }

    // How the waves share a chunk's pairs of tokens: each has one fragment of own tokens, and `pair_columns` of others.
    static constexpr int pair_columns = larger(fragments * fragments / walk_waves, 1);
    static CW_DEVICE bool has_pairs() { return fragments > 1 || wave() == 0; }
    static CW_DEVICE int first_own() { return (wave() & (fragments - 1)) * fragment_size; }
    static CW_DEVICE int first_other() { return fragments == 2 ? wave() / 2 * fragment_size : 0; }
};

// A chunk's gates, where a head has one decay. One wave works them out a chunk ahead.
template <class Unit, int Tokens, int Wave = walk_waves - 1>
struct alignas(chunk_bytes) ChunkGates {
    using Lanes = LaneGates<Unit::Arch::wave_size, divide_up(Tokens, Unit::Arch::wave_size)>;

    PairDecays<Unit, Tokens> pairs;
    float entering[Tokens]; // the decay from the state that enters the chunk to each token
    float leaving[Tokens];  // and from each token to the state that leaves
    // A step scales what a token writes, but in reverse what SSD's token reads.
    float write_steps[Tokens];
    float read_steps[Tokens];
    float decay; // over the chunk

    static CW_DEVICE bool is_mine() { return wave_of_team<Unit::Arch::wave_size>() == Wave; }

    static CW_DEVICE void fetch(Lanes& lanes, const Walk& walk, const Job& job, const Piece& piece, bool corrects) {
        if (!is_mine()) return;
        lanes.fetch(job.gates_of(walk, piece), corrects ? job.betas_of(walk, piece) : Matrix{}, piece.size);
    }

    CW_DEVICE void fill(const Lanes& lanes, const HeadGate& head, const Walk& walk, bool corrects) {
        if (!is_mine()) return;
        const auto sums = lanes.sum_up(walk.gating, head, corrects);
        const bool steps_reads = walk.reverse && !corrects;
        CW_UNROLL
        for (int index = 0; index < divide_up(Tokens, Unit::Arch::wave_size); ++index) {
            const int token = Lanes::token(index);
            if (Tokens < Unit::Arch::wave_size && token >= Tokens) continue;
            const float from_start = fast_exp2(sums.high[index] + sums.low[index]);
            const float to_end = fast_exp2((sums.total_high - sums.high[index]) + (sums.total_low - sums.low[index]));
            pairs.set(token, sums.high[index], sums.low[index], walk.reverse);
            write_steps[token] = steps_reads ? 1 : sums.steps[index];
            read_steps[token] = steps_reads ? sums.steps[index] : 1;
            entering[token] = walk.reverse ? to_end : from_start;
            // SSD needs this only with the step.
            leaving[token] = walk.reverse ? from_start : to_end * (corrects ? 1 : sums.steps[index]);
        }
        if (Lanes::token(0) == 0) decay = fast_exp2(sums.total_high + sums.total_low);
    }
};

} // namespace cw::recurrent
