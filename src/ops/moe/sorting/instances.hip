#include <bit>
#include <cmath>

#include "dispatch/rates.hpp"
#include "ops/moe/sorting/kernels.hpp"

namespace cw::moe {
namespace {

constexpr double round_cost = 0.3;                     // of placing one pair a thread
constexpr double counting_cost = memory_latency / 8;   // of counting one
constexpr double table_cell_cost = memory_latency / 8; // of adding one cell a thread

SortingParams plan_spans(const Device& device, const Sorting& sorting, bool has_table) {
    const int rounds = std::max(1, divide_up(sorting.pairs, sorting_threads));
    const int table_shift = std::bit_width(static_cast<unsigned>(std::max(sorting.experts - 1, 0) / experts_a_thread));
    // More spans are shorter, but make a longer table, which every block reads whole.
    const double balanced = std::sqrt(rounds * round_cost / table_cell_cost * (sorting_threads >> table_shift));
    const int most_spans = std::min(device.compute_units, has_table ? static_cast<int>(balanced) : rounds);
    const int span_rounds = divide_up(rounds, most_spans);
    const int spans = divide_up(rounds, span_rounds);
    const int64_t zeroing_blocks = std::min<int64_t>(sorting.zeroing.pieces(sorting.tokens), 4 * device.compute_units);
    return {sorting,
            nullptr,
            table_shift,
            spans,
            span_rounds * sorting_threads,
            spans + divide_up(sorting.experts, runs_a_block),
            static_cast<int>(zeroing_blocks)};
}

template <bool HasTable>
struct Method {
    template <int WaveSize>
    struct Row {
        using Arch = Wave<WaveSize>;

        static Offer assess(const Device& device, const Sorting& sorting) {
            const SortingParams params = plan_spans(device, sorting, HasTable);
            const double span_rounds = static_cast<double>(params.span_pairs) / sorting_threads;
            const double placing = launch_cost + span_rounds * round_cost;
            if (!HasTable) return Offer::accept(placing + counting_cost * sorting.pairs / sorting_threads);
            const int cells = params.spans << params.table_shift;
            const double counting = launch_cost + span_rounds * counting_cost;
            return Offer::accept(counting + table_cell_cost * cells / sorting_threads + placing,
                                 cells * sizeof(Counts));
        }

        static void launch(const Queue& queue, const Sorting& sorting, void* workspace) {
            SortingParams params = plan_spans(queue.device, sorting, HasTable);
            if (HasTable) {
                params.table = static_cast<Counts*>(workspace);
                cw::launch<CountSpans>(queue, {params.spans}, params);
            }
            cw::launch<PlacePairs<WaveSize>>(queue, {params.sorting_blocks + params.zeroing_blocks}, params);
        }
    };
};

} // namespace

void add_sorting_instances(Table<Sorting>& table) {
    table.add_for_each_wave_size<Method<true>::Row>("two_launches");
    table.add_for_each_wave_size<Method<false>::Row>("one_launch");
}

} // namespace cw::moe
