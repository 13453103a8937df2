// A stable counting sort. A block owns a span of the pairs, and places them once it knows how many pairs each expert
// has in all, and before the span. With few pairs every block counts them all for itself, so there is one launch. With
// many, a launch before it leaves each span's counts in a table.
//
// A small sort is all latency, so its three jobs go to different blocks: placing, padding and zeroing.
#pragma once

#include "ops/moe/sorting/problem.hpp"
#include "platform/device/lane_votes.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/block_scan.hpp"

namespace cw::moe {

constexpr int sorting_threads = 256;
constexpr int experts_a_thread = most_experts / sorting_threads;
constexpr int runs_a_block = 16; // that it pads
using Counts = Vector<int, experts_a_thread>;

struct SortingParams {
    Sorting sorting;
    Counts* table;   // [spans][1 << table_shift], or null
    int table_shift; // rows are a power of two long, so that a thread stays in one column
    int spans;
    int span_pairs;     // a multiple of the threads
    int sorting_blocks; // one for each span, then those that pad
    int zeroing_blocks;

    [[nodiscard]] CW_DEVICE int span_begin(int span) const {
        return static_cast<int>(smaller<int64_t>(int64_t{span} * span_pairs, sorting.pairs));
    }
    [[nodiscard]] CW_DEVICE int given_live_tokens() const {
        return sorting.live_tokens != nullptr ? load_constant<int32_t>(sorting.live_tokens) : sorting.tokens;
    }
    [[nodiscard]] CW_DEVICE int clamped(int live_tokens) const {
        return larger(0, smaller(live_tokens, sorting.tokens));
    }
};

// One pair's id. No load waits for another, not even for the live count.
struct Choice {
    int token;
    int slot;
    int32_t low;
    int32_t high; // of a 64-bit id

    // Pairs from `end` on choose no expert.
    static CW_DEVICE Choice read(const Sorting& sorting, int pair, int end) {
        const auto [token, slot] = sorting.top_k.divide(pair);
        const int words = sorting.ids.dtype == CW_I64 ? 2 : 1;
        Choice choice{token, slot, -1, -1};
        if (pair < end) {
            const int32_t* id = static_cast<const int32_t*>(sorting.ids.data) + sorting.ids.offset(token, slot) * words;
            choice.low = load_constant<int32_t>(id);
            if (words == 2) choice.high = load_constant<int32_t>(id + 1);
        }
        return choice;
    }

    [[nodiscard]] CW_DEVICE bool has_expert(const Sorting& sorting, int live_tokens) const {
        return token < live_tokens && static_cast<unsigned>(low) < static_cast<unsigned>(sorting.experts) &&
               (high == 0 || sorting.ids.dtype != CW_I64);
    }
    [[nodiscard]] CW_DEVICE bool is_bad(const Sorting& sorting, int live_tokens) const {
        return token < live_tokens && !has_expert(sorting, live_tokens) && (low & high) != -1;
    }
};

// Adds each of the pairs [begin, end) to its expert's count in `counts_of(pair)`.
template <class CountsOf>
CW_DEVICE void count_pairs(const SortingParams& params, int given_live_tokens, int begin, int end,
                           const CountsOf& counts_of) {
    constexpr int batch = 4;
    CW_NO_UNROLL
    for (int first = begin + thread_index(); first < end; first += batch * sorting_threads) {
        Choice choices[batch];
        CW_UNROLL
        for (int turn = 0; turn < batch; ++turn) {
            choices[turn] = Choice::read(params.sorting, first + turn * sorting_threads, end);
        }
        CW_UNROLL
        for (int turn = 0; turn < batch; ++turn) {
            if (!choices[turn].has_expert(params.sorting, given_live_tokens)) continue;
            atomic_add(counts_of(first + turn * sorting_threads) + choices[turn].low, 1);
        }
    }
}

// Fills the table's row of one span.
struct CountSpans : KernelDefaults {
    using Arch = AnyChip;
    using Params = SortingParams;
    static constexpr int threads = sorting_threads;

    struct SharedStorage {
        alignas(Counts) int counts[most_experts];
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        admit_next_launch();
        const int span = static_cast<int>(block);
        const int live_tokens = params.given_live_tokens();
        int* const own = shared.counts + thread_index() * experts_a_thread;
        store(own, Counts{});
        shared_sync();
        count_pairs(params, live_tokens, params.span_begin(span), params.span_begin(span + 1),
                    [&](int /*pair*/) CW_INLINE_LAMBDA { return shared.counts; });
        shared_sync();
        if (thread_index() >> params.table_shift != 0) return;
        store(params.table + (span << params.table_shift) + thread_index(), load<Counts>(own));
    }
};

template <int WaveSize>
struct PlacePairs : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = SortingParams;
    static constexpr int threads = sorting_threads;

    using Voters = Vector<uint32_t, threads / 32>; // a bit for each thread

    struct Progress {
        int tiles;
        int kept_experts;
    };

    struct Run {
        int first_tile;
        int tiles;
        int pairs;
        int number; // of its expert, among the kept ones
    };

    struct SharedStorage {
        alignas(Counts) int before[most_experts]; // the span; then where its next pair goes, or -1 if it is dropped
        alignas(Counts) int later[most_experts];
        alignas(chunk_bytes) uint32_t voters[most_experts][threads / 32];
        Run runs[runs_a_block];
        BlockScan<Progress, WaveSize, threads> scan;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Sorting& sorting = params.sorting;
        const int span = static_cast<int>(block);
        const int live_tokens = params.given_live_tokens();
        if (span >= params.sorting_blocks) return zero(params, params.clamped(live_tokens), span);

        const int begin = params.span_begin(span);
        const int end = params.span_begin(span + 1);
        const Choice first_counted = Choice::read(sorting, thread_index(), params.table == nullptr ? sorting.pairs : 0);
        const Pair first_placed = Pair::read(sorting, begin + thread_index(), end);
        const Counts kept = read_mask(sorting);
        clear(sorting, shared);
        shared_sync();

        if (params.table != nullptr) {
            add_table(params, shared, span);
        } else {
            const auto counts_of = [&](int pair)
                                       CW_INLINE_LAMBDA { return pair < begin ? shared.before : shared.later; };
            if (first_counted.has_expert(sorting, live_tokens))
                atomic_add(counts_of(thread_index()) + first_counted.low, 1);
            count_pairs(params, live_tokens, threads, sorting.pairs, counts_of);
        }
        shared_sync();

        const int first_padded = (span - params.spans) * runs_a_block;
        const Progress total = lay_out_runs(sorting, shared, kept, first_padded);
        shared_sync();
        if (first_padded >= 0) return pad_runs(sorting, shared);
        if (span == 0) report(params, total, kept, live_tokens);
        place_span(sorting, shared, first_placed, begin, end, live_tokens);
    }

  private:
    struct Pair {
        Choice choice;
        float weight;

        static CW_DEVICE Pair read(const Sorting& sorting, int pair, int end) {
            const Choice choice = Choice::read(sorting, pair, end);
            return {choice,
                    pair < end ? load_constant<float>(sorting.weights.at<float>(choice.token, choice.slot)) : 0};
        }
    };

    static CW_DEVICE void zero(const Params& params, int rows, int block) {
        const int64_t pieces = params.sorting.zeroing.pieces(rows);
        CW_NO_UNROLL
        for (int64_t piece = block - params.sorting_blocks; piece < pieces; piece += params.zeroing_blocks) {
            params.sorting.zeroing.clear(piece, rows, threads);
        }
    }

    static CW_DEVICE Counts read_mask(const Sorting& sorting) {
        const int first_expert = thread_index() * experts_a_thread;
        Counts kept;
        CW_UNROLL
        for (int index = 0; index < experts_a_thread; ++index)
            kept[index] = first_expert + index < sorting.experts ? 1 : 0;
        if (sorting.mask_bytes == 0) return kept;
        CW_UNROLL
        for (int index = 0; index < experts_a_thread; ++index) {
            if (kept[index] == 0) continue;
            const uint8_t* element = sorting.mask.data + (first_expert + index) * sorting.mask.stride;
            kept[index] = sorting.mask_bytes == 1 ? load_constant<uint8_t>(element) : load_constant<int32_t>(element);
        }
        return kept;
    }

    static CW_DEVICE void clear(const Sorting& sorting, SharedStorage& shared) {
        store(shared.before + thread_index() * experts_a_thread, Counts{});
        store(shared.later + thread_index() * experts_a_thread, Counts{});
        CW_NO_UNROLL
        for (int expert = thread_index(); expert < sorting.experts; expert += threads) {
            store(shared.voters[expert], Voters{});
        }
    }

    static CW_DEVICE void add_table(const Params& params, SharedStorage& shared, int span) {
        constexpr int batch = 8;
        const int length = params.spans << params.table_shift;
        Counts before = {};
        Counts later = {};
        CW_NO_UNROLL
        for (int first = thread_index(); first < length; first += batch * threads) {
            Counts counts[batch] = {};
            CW_UNROLL
            for (int turn = 0; turn < batch; ++turn) {
                const int cell = first + turn * threads;
                if (cell < length) counts[turn] = load_constant<Counts>(params.table + cell);
            }
            CW_UNROLL
            for (int turn = 0; turn < batch; ++turn) {
                const bool is_before = (first + turn * threads) >> params.table_shift < span;
                CW_UNROLL
                for (int index = 0; index < experts_a_thread; ++index) {
                    before[index] += is_before ? counts[turn][index] : 0;
                    later[index] += is_before ? 0 : counts[turn][index];
                }
            }
        }
        const int first_expert = (thread_index() & ((1 << params.table_shift) - 1)) * experts_a_thread;
        CW_UNROLL
        for (int index = 0; index < experts_a_thread; ++index) {
            if (before[index] != 0) atomic_add(shared.before + first_expert + index, before[index]);
            if (later[index] != 0) atomic_add(shared.later + first_expert + index, later[index]);
        }
    }

    // Sets the cursors, and the runs from `first_padded` on if that is an expert. Gives the totals of all the runs.
    static CW_DEVICE Progress lay_out_runs(const Sorting& sorting, SharedStorage& shared, const Counts& kept,
                                           int first_padded) {
        const int first_expert = thread_index() * experts_a_thread;
        const int tile_size = sorting.tile_size.value;
        const auto before = load<Counts>(shared.before + first_expert);
        const auto later = load<Counts>(shared.later + first_expert);
        Counts tiles;
        Progress own = {};
        CW_UNROLL
        for (int index = 0; index < experts_a_thread; ++index) {
            const int pairs = larger(before[index] + later[index], sorting.keeps_empty_experts ? 1 : 0);
            tiles[index] = kept[index] != 0 ? sorting.tile_size.divide(pairs + tile_size - 1).quotient : 0;
            own = {own.tiles + tiles[index], own.kept_experts + (kept[index] != 0 ? 1 : 0)};
        }
        const auto [inclusive, total] = shared.scan.run(own, [](Progress first, Progress second) CW_INLINE_LAMBDA {
            return Progress{first.tiles + second.tiles, first.kept_experts + second.kept_experts};
        });

        const auto first_run = static_cast<unsigned>(first_expert - first_padded);
        Progress next{inclusive.tiles - own.tiles, inclusive.kept_experts - own.kept_experts};
        Counts cursors;
        CW_UNROLL
        for (int index = 0; index < experts_a_thread; ++index) {
            if (first_run < runs_a_block) {
                shared.runs[first_run + index] = {next.tiles, tiles[index], before[index] + later[index],
                                                  next.kept_experts};
            }
            cursors[index] = kept[index] != 0 ? next.tiles * tile_size + before[index] : -1;
            next = {next.tiles + tiles[index], next.kept_experts + (kept[index] != 0 ? 1 : 0)};
        }
        store(shared.before + first_expert, cursors);
        return total;
    }

    static CW_DEVICE void report(const Params& params, Progress total, const Counts& kept, int live_tokens) {
        const Sorting& sorting = params.sorting;
        int bad = 0;
        if (thread_index() == 0) {
            sorting.count.write(0, total.tiles * sorting.tile_size.value);
            if (sorting.counts > 1) sorting.count.write(1, params.clamped(live_tokens));
            if (sorting.counts > 2) sorting.count.write(2, total.kept_experts);
            bad = live_tokens != params.clamped(live_tokens) ? 1 : 0;
        }
        // Other values suggest a map from global to local experts, in which 0 is kept and -1 dropped.
        CW_UNROLL
        for (const int flag : kept.values) bad += flag != 0 && flag != 1 ? 1 : 0;
        add_to_counter(sorting.bad, bad);
    }

    // All the runs at once, each by a few lanes.
    static CW_DEVICE void pad_runs(const Sorting& sorting, const SharedStorage& shared) {
        constexpr int lanes = threads / runs_a_block;
        const Run run = shared.runs[wave_index<lanes>()];
        const int first = run.first_tile * sorting.tile_size.value;
        CW_NO_UNROLL
        for (int entry = run.pairs + lane_index<lanes>(); entry < run.tiles * sorting.tile_size.value; entry += lanes) {
            sorting.sorted_ids.write(first + entry, sorting.format.padding);
            sorting.sorted_weights.write(first + entry, 0);
        }
        CW_NO_UNROLL
        for (int tile = lane_index<lanes>(); tile < run.tiles; tile += lanes) {
            sorting.sorted_experts.write(run.first_tile + tile, run.number);
        }
    }

    // A pair to a thread at a time. Each sets its bit in its expert's row, and so sees how many are ahead of it.
    static CW_DEVICE void place_span(const Sorting& sorting, SharedStorage& shared, Pair next, int begin, int end,
                                     int live_tokens) {
        const int own_word = wave_index<32>();
        const uint32_t own_bit = 1U << lane_index<32>();
        int bad = 0;
        CW_NO_UNROLL
        for (int first = begin; first < end; first += threads) {
            const auto [choice, weight] = next;
            const bool is_last = first + threads >= end;
            if (!is_last) next = Pair::read(sorting, first + threads + thread_index(), end);
            bad += choice.is_bad(sorting, live_tokens) ? 1 : 0;
            const int cursor = choice.has_expert(sorting, live_tokens) ? shared.before[choice.low] : -1;
            if (cursor >= 0) atomic_or(&shared.voters[choice.low][own_word], own_bit);
            shared_sync();

            int ahead = 0;
            int all = 0;
            if (cursor >= 0) {
                const auto voters = load<Voters>(shared.voters[choice.low]);
                CW_UNROLL
                for (int word = 0; word < threads / 32; ++word) {
                    if (word == own_word) ahead = all + count_votes(voters[word] & (own_bit - 1));
                    all += count_votes(voters[word]);
                }
                const IdFormat& format = sorting.format;
                sorting.sorted_ids.write(cursor + ahead,
                                         choice.token * format.token_factor + choice.slot * format.slot_factor);
                sorting.sorted_weights.write(cursor + ahead, weight);
            }
            if (is_last) return add_to_counter(sorting.bad, bad);
            shared_sync();
            if (cursor >= 0 && ahead == 0) {
                shared.before[choice.low] = cursor + all;
                store(shared.voters[choice.low], Voters{});
            }
            shared_sync();
        }
    }
};

} // namespace cw::moe
