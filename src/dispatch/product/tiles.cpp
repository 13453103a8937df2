// How the planner deals a product's tiles to a device, and the cost model of every product.
#include <cmath>

#include "dispatch/product/planner.hpp"

namespace cw {
namespace {

// Shorter spans would save less in the main loop than their slots add to the reduction.
int shortest_span(int steps) { return std::max(2, static_cast<int>(std::ceil(std::sqrt(steps)))); }

const char* split_tiles(TileSchedule& schedule, int workers, Split split) {
    const int tiles = schedule.whole_tiles;
    const int steps = schedule.steps;
    schedule.split_tiles = split == Split::split_k ? tiles : tiles % workers;
    if (schedule.split_tiles == 0) return "the tiles already fill the chip evenly";
    if (int64_t{schedule.split_tiles} * steps * 2 >= schedule_limit) return "k is too long to split";
    schedule.whole_tiles -= schedule.split_tiles;

    if (split == Split::split_k) {
        if (2 * tiles > workers) return "the tiles already fill half of the chip";
        schedule.span_steps = std::max(divide_up(steps, workers / tiles), shortest_span(steps));
        schedule.tile_pitch = round_up(steps, schedule.span_steps);
    } else {
        schedule.span_steps = std::max(divide_up(schedule.split_tiles * steps, workers), shortest_span(steps));
        schedule.tile_pitch = steps;
    }
    schedule.count_spans();
    return schedule.span_steps < steps ? nullptr : "k is too short to split";
}

// The tiles in flight on one L2 should form a square, which shares the most.
int band_rows(const TileSchedule& schedule, int workers) {
    const double in_flight = static_cast<double>(workers) / schedule.chiplets;
    const double side = std::sqrt(in_flight * schedule.tile_n / schedule.tile_m);
    return std::min(schedule.tile_rows, 1 << static_cast<int>(std::max(0.0, std::round(std::log2(side)))));
}

} // namespace

double ProductPlanner::step_time(double rows, double columns, double load_rate) const {
    const bool is_portable_matrix = kernel_.flops != &Rates::f32_flops && kernel_.access != Access::tma;
    const double flops = rates_.*kernel_.flops * kernel_.efficiency * (is_portable_matrix ? rates_.mma_share : 1);
    const double multiply = 2.0 * kernel_.m * kernel_.n * kernel_.k / flops;
    const double load = (rows * a_.bits + columns * b_.bits) / 8 * kernel_.k / load_rate;
    return overlapped(multiply, load) / kernel_.cluster;
}

double ProductPlanner::tiles_time(const ProductSize& size, const TileSchedule& schedule) const {
    const int units = device_.compute_units / kernel_.cluster;
    const auto rows = static_cast<double>(std::min<int64_t>(kernel_.m, size.m));
    const auto columns = static_cast<double>(std::min<int64_t>(kernel_.n, size.n));

    const double step = step_time(rows, columns, rates_.unit_load_bytes / (size.splits_lines ? 2 : 1));
    // Stores run at half the rate of loads, and the blocks of a cluster wait for each other at every tile.
    const double store = 2 * rows * columns * sizeof(float) / kernel_.cluster / rates_.unit_load_bytes;
    const double meeting = kernel_.cluster > 1 ? 0.25 : 0;

    // A unit is busy for the sum of its blocks' work, but no block outruns the latency of its own loads.
    const auto phase = [&](int items, int steps, double finish) {
        const double unfilled = items <= units && kernel_.resident > 1 ? kernel_.pause : 0;
        const double busy = divide_up(items, units) * (steps * (step + unfilled) + finish + meeting);
        const double filling = kernel_.is_persistent() ? 0 : memory_latency;
        const double waiting =
            divide_up(items, workers()) * (steps * memory_latency / kernel_.steps_in_flight + filling + finish);
        return std::max(busy, waiting);
    };
    const double finishing = size.finishing * rows * columns / kernel_.cluster;
    // A span of stream-K often lies in two tiles, and leaves a slot for each.
    const double slots_a_span = schedule.spans == 0 ? 0 : static_cast<double>(schedule.slots()) / schedule.spans;
    const double tiles = phase(schedule.whole_tiles, schedule.steps, store / 4 + finishing) +
                         phase(schedule.spans, schedule.span_steps,
                               2 * store * (schedule.tile_pitch % schedule.span_steps == 0 ? 1 : slots_a_span));
    const double product = launch_cost + overlapped(tiles, memory_time(size.memory_bytes));
    if (schedule.split_tiles == 0) return product;

    const double slots_a_tile = static_cast<double>(schedule.slots()) / schedule.split_tiles;
    const double slot_bytes = schedule.slots() * rows * columns * sizeof(float); // written, then read
    return product + 2 * launch_cost +
           overlapped(memory_time(2 * slot_bytes), std::ceil(slots_a_tile / 4) * memory_latency);
}

const char* ProductPlanner::deal_tiles(const ProductSize& size, Split how, TileSchedule& schedule) {
    const int64_t tile_rows = divide_up(size.m, kernel_.m);
    const int64_t tile_columns = divide_up(size.n, kernel_.n);
    const int64_t tiles = size.batches * tile_rows * tile_columns;
    const int64_t steps = divide_up(size.k, kernel_.k);
    if (tiles >= schedule_limit || steps >= schedule_limit) return "there are 2^30 or more tiles or steps";

    schedule.tile_rows = static_cast<int>(tile_rows);
    schedule.tile_columns = static_cast<int>(tile_columns);
    schedule.batches = static_cast<int>(size.batches);
    schedule.steps = static_cast<int>(steps);
    schedule.whole_tiles = static_cast<int>(tiles);
    schedule.tile_m = kernel_.m;
    schedule.tile_n = kernel_.n;
    schedule.chiplets = device_.chiplets();
    schedule.band_rows = band_rows(schedule, workers());
    if (const char* refusal = how != Split::none ? split_tiles(schedule, workers(), how) : nullptr) return refusal;

    size_grid(schedule.items());
    schedule.partial_sums = reserve<float>(int64_t{schedule.slots()} * kernel_.m * kernel_.n);
    add_cost(tiles_time(size, schedule));
    return nullptr;
}

int64_t ProductPlanner::size_grid(int64_t tasks) {
    return blocks_ = kernel_.cluster * (kernel_.is_persistent() ? std::min<int64_t>(tasks, workers()) : tasks);
}

} // namespace cw
