#include "dispatch/product_plan.hpp"

#include <cmath>

namespace cw {
namespace {

// Shorter runs would save less in the main loop than their slots add to the reduction.
int shortest_run(int steps) { return std::max(2, static_cast<int>(std::ceil(std::sqrt(steps)))); }

const char* split_tiles(Schedule& schedule, int workers, Split split) {
    const int tiles = schedule.whole_tiles;
    const int steps = schedule.steps;
    schedule.split_tiles = split == Split::split_k ? tiles : tiles % workers;
    if (schedule.split_tiles == 0) return "the tiles already fill the chip evenly";
    if (int64_t{schedule.split_tiles} * steps * 2 >= schedule_limit) return "k is too long to split";
    schedule.whole_tiles -= schedule.split_tiles;

    if (split == Split::split_k) {
        if (2 * tiles > workers) return "the tiles already fill half of the chip";
        schedule.run_steps = std::max(divide_up(steps, workers / tiles), shortest_run(steps));
        schedule.tile_pitch = round_up(steps, schedule.run_steps);
    } else {
        schedule.run_steps = std::max(divide_up(schedule.split_tiles * steps, workers), shortest_run(steps));
        schedule.tile_pitch = steps;
    }
    schedule.count_runs();
    return schedule.run_steps < steps ? nullptr : "k is too short to split";
}

// The tiles in flight on one L2 should form a square, which shares the most.
int band_rows(const Schedule& schedule, const TileProfile& tile, int workers) {
    const double in_flight = static_cast<double>(workers) / schedule.chiplets;
    const double side = std::sqrt(in_flight * tile.n / tile.m);
    return std::min(schedule.tile_rows, 1 << static_cast<int>(std::max(0.0, std::round(std::log2(side)))));
}

double estimate(const Device& device, const TileProfile& tile, const ProductSize& size, const Schedule& schedule) {
    const Rates rates = rates_of(device);
    const int units = device.compute_units / tile.cluster;
    const auto rows = static_cast<double>(std::min<int64_t>(tile.m, size.m));
    const auto columns = static_cast<double>(std::min<int64_t>(tile.n, size.n));

    const double multiply = 2.0 * tile.m * tile.n * tile.k / tile.cluster / (size.unit_flops * tile.efficiency);
    const double load_rate = rates.unit_load_bytes / (size.splits_lines ? 2 : 1);
    const double load = (rows + columns) * tile.k * size.element_bytes / tile.cluster / load_rate;
    const double step = overlapped(multiply, load);
    // Stores run at half the rate of loads, and the blocks of a cluster wait for each other at every tile.
    const double store = 2 * rows * columns * sizeof(float) / tile.cluster / rates.unit_load_bytes;
    const double meeting = tile.cluster > 1 ? 0.25 : 0;

    // A unit is busy for the sum of its blocks' work, but no block outruns the latency of its own loads.
    const auto phase = [&](int items, int steps, double finish) {
        const double unfilled = items <= units ? tile.pause : 0;
        const double busy = divide_up(items, units) * (steps * (step + unfilled) + finish + meeting);
        const double filling = tile.persistent ? 0 : memory_latency;
        const double waiting = divide_up(items, units * tile.resident) *
                               (steps * memory_latency / tile.steps_in_flight + filling + finish);
        return std::max(busy, waiting);
    };
    const double tiles =
        phase(schedule.whole_tiles, schedule.steps, store / 4) + phase(schedule.runs, schedule.run_steps, 2 * store);
    double cost = launch_cost + overlapped(tiles, size.memory_bytes / rates.memory_bytes);

    if (schedule.split_tiles != 0) {
        const double slots_a_tile = static_cast<double>(schedule.slots()) / schedule.split_tiles;
        const double slot_bytes = schedule.slots() * rows * columns * sizeof(float); // written, then read
        cost += 2 * launch_cost +
                overlapped(2 * slot_bytes / rates.memory_bytes, std::ceil(slots_a_tile / 4) * memory_latency);
    }
    return cost;
}

} // namespace

TilePlan plan_tiles(const Device& device, const TileProfile& tile, const ProductSize& size, Split split) {
    const int64_t tile_rows = divide_up(size.m, tile.m);
    const int64_t tile_columns = divide_up(size.n, tile.n);
    const int64_t tiles = size.batches * tile_rows * tile_columns;
    const int64_t steps = divide_up(size.k, tile.k);
    const int workers = device.compute_units / tile.cluster * tile.resident;

    TilePlan plan;
    if (workers == 0) plan.refusal = "the device has too few compute units";
    if (tiles >= schedule_limit || steps >= schedule_limit) plan.refusal = "there are 2^30 or more tiles or steps";
    if (plan.refusal != nullptr) return plan;

    Schedule& schedule = plan.schedule;
    schedule.tile_rows = static_cast<int>(tile_rows);
    schedule.tile_columns = static_cast<int>(tile_columns);
    schedule.steps = static_cast<int>(steps);
    schedule.whole_tiles = static_cast<int>(tiles);
    schedule.chiplets = device.chiplets();
    schedule.band_rows = band_rows(schedule, tile, workers);
    if (split != Split::none) plan.refusal = split_tiles(schedule, workers, split);
    if (plan.refusal != nullptr) return plan;

    plan.blocks = int64_t{tile.cluster} * (tile.persistent ? std::min(schedule.items(), workers) : schedule.items());
    plan.partial_bytes = sizeof(float) * schedule.slots() * tile.m * tile.n;
    plan.cost = estimate(device, tile, size, schedule);
    return plan;
}

} // namespace cw
