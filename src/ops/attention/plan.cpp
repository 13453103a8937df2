#include "ops/attention/plan.hpp"

#include <algorithm>
#include <cmath>

#include "dispatch/rates.hpp"
#include "dispatch/workspace.hpp"
#include "tile/chained/fragments.hpp"

namespace cw::attention {
namespace {

constexpr int most_splits = 256;

const char* refusal(const Profile& kernel, const Inputs& in, Options needed,
                    std::initializer_list<const View*> others) {
    if (in.q.first.columns > kernel.size || in.v.first.columns > kernel.value_size)
        return "the head size is larger than its own";
    const Options missing = needed & ~kernel.options;
    if ((missing & option::f32) != 0) return "it takes f16 and bf16 only";
    if ((missing & option::pages) != 0) return "it takes no page table";
    if ((missing & option::float8) != 0) return "it takes no fp8 cache";
    if (missing != 0 && (kernel.options & option::any_scale) == 0)
        return "it takes no bias, ALiBi, soft cap or dropout, and only a positive scale";
    if ((missing & option::dropout) != 0) return "it has no dropout";
    if ((missing & option::any_softcap) != 0)
        return "it takes a soft cap only from 1 to 128, and with no added bias, ALiBi or dropout";
    if ((missing & option::tiled_bias) != 0) return "it takes a bias only of f32 or bool";
    if (missing != 0) return "it takes a bias only of q's type";
    if (kernel.any_strides) return nullptr;
    const auto has_chunks = [](const View* view) { return view->first.has_chunks; };
    const bool aligned =
        has_chunks(&in.q) && has_chunks(&in.k) && has_chunks(&in.v) && std::ranges::all_of(others, has_chunks);
    return aligned ? nullptr : "it needs rows of whole, aligned 16-byte chunks";
}

// For a typical tile of queries.
double keys_seen(const Inputs& in, int lines) {
    const double keys = in.keys.longest;
    const double diagonal = in.queries.longest / 2.0 + (in.bottom_right ? keys - in.queries.longest : 0);
    const double seen = std::min(keys, diagonal + in.window_right) - std::max(0.0, diagonal - in.window_left);
    return std::min(keys, std::max(seen, 0.0) + std::min(lines, in.queries.longest));
}

int64_t query_tiles(const Inputs& in, const Profile& kernel) {
    if (kernel.packs_groups)
        return int64_t{in.batches} * in.key_heads * divide_up(int64_t{in.group} * in.queries.longest, kernel.own_lines);
    return int64_t{in.batches} * in.heads * divide_up(in.queries.longest, kernel.own_lines);
}

double step_time(const Device& device, const Profile& kernel, int products) {
    const double flops = 1.0 * products * kernel.own_lines * kernel.other_lines * (kernel.size + kernel.value_size);
    return flops / (rates_of(device).matrix_flops * kernel.efficiency);
}

// How long compute units stand idle in the pass that owns keys, when each block takes `heads` of a group.
double idle_time(const Device& device, const Profile& kernel, const Inputs& in, int heads) {
    if (in.keys.longest == 0 || heads == 0) return 0;
    const double key_tiles = 1.0 * in.batches * in.key_heads * divide_up(in.keys.longest, kernel.own_lines);
    const double query_time = step_time(device, kernel, 4) / kernel.other_lines;
    const double most_queries =
        std::min(1.0 * in.queries.longest, 1.0 * in.window_left + in.window_right + kernel.own_lines);
    const double usual = in.queries.longest * keys_seen(in, kernel.own_lines) / in.keys.longest * query_time;
    const double longest = std::max(most_queries * query_time, usual);
    const double even = key_tiles * in.group * usual / device.compute_units;
    const double rounds = std::ceil(key_tiles * divide_up(in.group, heads) / device.compute_units);
    // Blocks of unequal lengths fill each other's gaps, as the longest start first.
    const double end =
        usual > 0.8 * longest ? rounds * heads * usual : std::max(even + 0.2 * heads * usual, heads * longest);
    return end - even;
}

BiasParts plan_bias_parts(const Device& device, int lines, const Backward& problem, WorkspaceLayout& layout,
                          void* workspace) {
    const Inputs& in = problem.in;
    const Matrix& shape = problem.dbias.first;
    BiasParts parts;
    parts.query_tiles = divide_up(shape.rows, lines);
    parts.key_tiles = divide_up(shape.columns, lines);
    const int64_t matrices = int64_t{problem.bias_batches} * problem.bias_heads;
    const int64_t tiles = matrices * parts.query_tiles * parts.key_tiles;
    if (tiles == 0) return {};

    parts.sums_queries = shape.rows != in.queries.longest;
    parts.sums_keys = shape.columns != in.keys.longest;
    parts.summed_key_tiles = parts.sums_keys ? divide_up(in.keys.longest, lines) : 1;
    const int64_t summed_query_tiles = parts.sums_queries ? divide_up(in.queries.longest, lines) : 1;
    const int64_t summed_tiles = summed_query_tiles * parts.summed_key_tiles;
    parts.summed_tiles = static_cast<int>(summed_tiles);
    parts.terms = static_cast<int>(int64_t{in.batches} * in.heads / matrices * summed_tiles);
    const int64_t wanted = std::min<int64_t>(2 * device.compute_units / tiles, parts.terms / 4);
    parts.count = static_cast<int>(std::max<int64_t>(wanted, 1));
    parts.blocks = tiles * parts.count;

    // A wave sums its fragment of lines along the keys or else along the queries, not both.
    const int rows = !parts.sums_queries ? shape.rows : (parts.sums_keys ? lines : lines / fragment_size);
    parts.sums = parts.are_final() ? problem.dbias
                                   : add_floats(layout, workspace, int64_t{parts.count} * problem.bias_batches,
                                                problem.bias_heads, rows, shape.columns);
    return parts;
}

} // namespace

const char* refusal(const Profile& kernel, const Forward& problem) {
    return refusal(kernel, problem.in, problem.in.options(), {});
}

const char* refusal(const Profile& kernel, const Backward& problem) {
    const Inputs& in = problem.in;
    const bool adds = in.slopes.present() || (in.bias.present() && in.bias.first.dtype != CW_BOOL);
    const bool is_awkward = adds || in.dropout.active() || in.softcap.cap < 1 || in.softcap.cap > 128;
    return refusal(kernel, in, in.options() | (in.softcap.active() && is_awkward ? option::any_softcap : 0),
                   {&problem.d_o});
}

View add_floats(WorkspaceLayout& layout, void* workspace, int64_t batches, int heads, int rows, int columns) {
    const int64_t row_bytes = int64_t{columns} * 4;
    const int64_t head_bytes = rows * row_bytes;
    const size_t offset = layout.add(batches * heads * head_bytes);
    char* const data = workspace != nullptr ? workspace_part<char>(workspace, offset) : nullptr;
    return {{data, row_bytes, 4, rows, columns, CW_F32, columns % 8 == 0}, heads * head_bytes, head_bytes};
}

Order make_order(const Device& device, const Inputs& in, int own_lines, bool owns_keys) {
    const int heads = owns_keys ? in.key_heads * in.group_parts : in.heads;
    const int64_t pairs = std::max<int64_t>(int64_t{heads} * in.batches, 1);
    const int64_t walked_rows = owns_keys ? int64_t{in.queries.longest} * in.part_heads : in.keys.longest;
    const int64_t walked_bytes = std::max<int64_t>(walked_rows * in.size() * 4, 1);
    const int64_t cache_share = std::clamp<int64_t>(device.cache_bytes / 3, 1 << 20, 16 << 20);
    const int64_t section = std::max<int64_t>(cache_share / walked_bytes, 1) * (owns_keys ? 1 : std::max(in.group, 1));
    return {static_cast<uint32_t>(divide_up((owns_keys ? in.keys : in.queries).longest, own_lines)),
            static_cast<uint32_t>(heads),
            static_cast<uint32_t>(in.batches),
            static_cast<uint32_t>(std::min(section, pairs)),
            in.bias.present() && in.bias.batch_bytes == 0 && in.bias.head_bytes != 0,
            (in.window_right <= in.window_left) != owns_keys};
}

double estimate(const Device& device, const Profile& kernel, const Inputs& in, int products, int splits) {
    const double blocks = static_cast<double>(query_tiles(in, kernel)) * splits;
    const double steps = std::ceil(keys_seen(in, kernel.own_lines) / kernel.other_lines / splits);
    const double rounds = std::ceil(blocks / device.compute_units);
    const double latency = std::ceil(rounds / kernel.resident) * (steps / kernel.steps_in_flight + 2) * memory_latency;
    return launch_cost * (splits > 1 ? 2 : 1) +
           overlapped(rounds * (steps + 1) * step_time(device, kernel, products), latency);
}

double estimate_backward(const Device& device, const Profile& kernel, const Inputs& in, int products) {
    return estimate(device, kernel, in, products) + (in.group > 1 ? idle_time(device, kernel, in, in.group) : 0);
}

double estimate_decoding(const Device& device, const Profile& kernel, const Inputs& in, int splits) {
    // Waves without lines do no arithmetic, but one wave alone does not reach its share of the rate.
    Profile busy = kernel;
    busy.efficiency *= std::max(kernel.own_lines / (2.0 * std::max(in.group * in.queries.longest, fragment_size)), 1.0);
    return estimate(device, busy, in, 2, splits) - memory_latency; // its first keys come with the queries
}

GroupParts plan_group_parts(const Device& device, const Profile& kernel, const Backward& problem, void* workspace) {
    constexpr int most_parts = 32;
    const Inputs& in = problem.in;
    const int batches = in.keys.packed() ? 1 : in.batches;
    const double part_bytes = 4.0 * batches * in.key_heads * in.keys.rows * (in.k.first.columns + in.v.first.columns);
    GroupParts best{problem, 0, HUGE_VAL};
    for (int wanted = 2; wanted <= std::min(in.group, most_parts); ++wanted) {
        const int heads = divide_up(in.group, wanted), parts = divide_up(in.group, heads);
        const double cost = idle_time(device, kernel, in, heads) - idle_time(device, kernel, in, in.group) +
                            launch_cost + 2 * parts * part_bytes / rates_of(device).memory_bytes;
        if (cost >= best.added_cost) continue;
        best.added_cost = cost;
        best.problem.in.group_parts = parts;
        best.problem.in.part_heads = heads;
    }
    WorkspaceLayout layout;
    for (View* view : {&best.problem.dk, &best.problem.dv}) {
        *view = add_floats(layout, workspace, batches, in.key_heads * best.problem.in.group_parts, in.keys.rows,
                           view->first.columns);
        if (in.keys.packed()) view->batch_bytes = 0;
    }
    best.workspace_bytes = layout.bytes();
    return best;
}

Splits plan_splits(const Device& device, const Profile& kernel, const Forward& problem, void* workspace) {
    const Inputs& in = problem.in;
    const int64_t places = int64_t{device.compute_units} * kernel.resident;
    const auto steps = static_cast<int64_t>(std::ceil(keys_seen(in, kernel.own_lines) / kernel.other_lines));
    const int64_t most =
        std::max<int64_t>(std::min({places / query_tiles(in, kernel), divide_up(steps, 2), int64_t{most_splits}}), 1);
    const int64_t count = steps == 0 ? 1 : divide_up(steps, divide_up(steps, most)); // with none left empty
    if (count == 1) return {};

    WorkspaceLayout layout;
    const int64_t batches = count * in.batches;
    const View o = add_floats(layout, workspace, batches, in.heads, in.queries.longest, problem.o.first.columns);
    const View lse = add_floats(layout, workspace, batches, in.heads, in.queries.longest, 2);
    return {static_cast<int>(count), o, lse, layout.bytes()};
}

BackwardPlan plan_backward(const Device& device, int bias_lines, const Backward& problem, void* workspace) {
    const Inputs& in = problem.in;
    WorkspaceLayout layout;
    const int64_t tiles = in.queries.packed() ? int64_t{in.queries.rows} / Statistics::padding + in.batches + 1
                                              : int64_t{in.batches} * divide_up(in.queries.rows, Statistics::padding);
    const auto add_plane = [&] {
        const View plane = add_floats(layout, workspace, tiles, in.heads, 1, Statistics::padding);
        return reinterpret_cast<float*>(plane.first.data);
    };
    const Statistics statistics{add_plane(), add_plane(), add_plane(), tiles * Statistics::padding};
    const BiasParts bias = plan_bias_parts(device, bias_lines, problem, layout, workspace);
    return {statistics, bias, layout.bytes()};
}

} // namespace cw::attention
