#include "ops/ssm/scan/tiling.hpp"

#include "dispatch/rates.hpp"

namespace cw::ssm {
namespace {

// A block's first loads, as so many tokens.
constexpr double starting_tokens = 24;
// Before a chunk can start, it reads the summaries, one after the other.
constexpr double folding_time = 8;
constexpr int most_chunks = 256;

int64_t sequence_tiles(const Scan& scan) { return divide_up(usual_length(scan), tile_tokens); }

// The fullest compute unit sets the time.
double time_of(const Device& device, int64_t blocks, int64_t tiles, Pace pace) {
    const int64_t on_a_unit = divide_up(blocks, device.compute_units);
    const int64_t together = std::clamp<int64_t>(on_a_unit, 1, pace.resident_blocks);
    const double round = pace.alone + static_cast<double>(together - 1) * pace.crowded;
    const double cycles = round * static_cast<double>(on_a_unit) / static_cast<double>(together);
    return launch_cost + cycles * (static_cast<double>(tiles) * tile_tokens + starting_tokens) / cycles_per_microsecond;
}

} // namespace

int64_t usual_length(const Scan& scan) {
    return divide_up(scan.length(), scan.sequences.tokens.packed() ? std::max<int64_t>(scan.sequences.count(), 1) : 1);
}

const char* coefficient_refusal(const Scan& scan) {
    if (scan.parts != 1) return "it takes a real a only";
    return scan.b_per_token && scan.c_per_token ? nullptr : "it takes b and c per token only";
}

const char* tiled_refusal(const Scan& scan, std::initializer_list<const Field*> signals, const void* checkpoints) {
    if (const char* reason = coefficient_refusal(scan)) return reason;
    if (scan.states == 0 || scan.states % 4 != 0 || scan.checkpoint_states % 4 != 0) return "it takes states in fours";
    if (!is_aligned(checkpoints, chunk_bytes)) return "the checkpoints are not aligned to 16 bytes";
    const auto fits = [](const Field* field) { return Signal::fits(*field); };
    const bool near = std::ranges::all_of(signals, fits) && fits(&scan.u) && fits(&scan.delta) && fits(&scan.z) &&
                      coefficients_fit(scan.b) && coefficients_fit(scan.c);
    return near ? nullptr : "a stride between channels, states or tokens is over 16 MiB";
}

Schedule unchunked_schedule(const Device& device, const Scan& scan, int slab_channels, Pace pace) {
    return {
        1, time_of(device, scan.sequences.count() * scan.partition(slab_channels).slabs(), sequence_tiles(scan), pace)};
}

Schedule chunked_schedule(const Device& device, const Scan& scan, int slab_channels, Pace pace, Pace summary_pace) {
    const int64_t walks = scan.sequences.count() * scan.partition(slab_channels).slabs();
    const int64_t tiles = sequence_tiles(scan);
    const auto schedule = [&](int64_t chunks) {
        const int64_t each = divide_up(tiles, chunks);
        return Schedule{static_cast<int>(chunks), folding_time +
                                                      time_of(device, walks * (chunks - 1), each, summary_pace) +
                                                      time_of(device, walks * chunks, each, pace)};
    };
    // Only the counts that just fill each unit with some number of blocks can be the best.
    Schedule best = schedule(2);
    for (int64_t on_a_unit = 1; on_a_unit <= 2 * pace.resident_blocks && walks != 0; ++on_a_unit) {
        const int64_t chunks = std::min({on_a_unit * device.compute_units / walks, tiles, int64_t{most_chunks}});
        if (chunks > 2 && schedule(chunks).cost < best.cost) best = schedule(chunks);
    }
    return best;
}

} // namespace cw::ssm
