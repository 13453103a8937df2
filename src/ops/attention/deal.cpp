#include "ops/attention/deal.hpp"

namespace cw::attention {
namespace {

// Eight tiles that share their keys in the cache are no longer bound by memory, and more lanes fill the chip unevenly.
int tiles_abreast(const Inputs& in, const Deal& deal, int queries, int64_t places) {
    const int usual = in.queries.packed() ? std::clamp(in.queries.rows / in.batches, 1, queries) : queries;
    const int tiles = divide_up(in.group * usual, deal.lines);
    const auto most = static_cast<int>(std::clamp<int64_t>(places / 4 / in.key_heads, 1, 8));
    return divide_up(tiles, divide_up(tiles, most));
}

// Equal sequences are each cut into equal parts, or not at all, unless that leaves much of the chip idle.
bool try_equal_parts(Deal& deal, int64_t rounds, int steps, int64_t places) {
    const int64_t most = std::clamp<int64_t>(places / rounds, 1, divide_up(std::max(steps, 1), 2));
    const int64_t parts = steps == 0 ? 1 : divide_up<int64_t>(steps, divide_up<int64_t>(steps, most));
    const bool fills = 10 * rounds * parts >= 9 * round_up(rounds * parts, places);
    if (!fills && rounds * steps >= 16 * places && steps >= 16) return false;
    deal.granule = static_cast<int>(parts);
    deal.spans = static_cast<int>(rounds * parts);
    return true;
}

} // namespace

const char* plan_deal(const Device& device, const Profile& kernel, const Forward& problem, void* workspace,
                      Deal& deal) {
    const Inputs& in = problem.in;
    const int queries = std::min(in.queries.longest, problem.most_queries);
    if (int64_t{in.group} * in.queries.longest > most_rows) return "a group has over 2^29 queries";
    const int64_t places = int64_t{device.compute_units} * kernel.resident;
    deal = {.group = Divisor::of(in.group),
            .lines = kernel.own_lines,
            .keys = kernel.other_lines,
            .granule = 1,
            .most_queries = queries};
    deal.abreast = tiles_abreast(in, deal, queries, places);
    deal.lanes = in.key_heads * deal.abreast;

    int64_t rounds = int64_t{in.batches} * deal.rounds_of(queries);
    if (in.queries.packed())
        rounds =
            std::min(rounds, in.batches + int64_t{in.queries.rows} * in.group / (int64_t{deal.lines} * deal.abreast));
    const int steps = deal.length_of(in, divide_up(in.keys.longest, deal.keys));
    const int64_t most_spans = std::max<int64_t>(places / deal.lanes, 1);
    if (rounds * (2 * steps + 3) >= Deal::most_steps) return "the batch may have 2^28 or more steps";
    const bool is_ragged = in.queries.are_ragged() || in.keys.are_ragged() || queries < in.queries.longest;
    const bool in_equal_parts = !is_ragged && try_equal_parts(deal, rounds, steps, most_spans);
    if (!in_equal_parts) {
        deal.toll = 3;
        deal.spans = static_cast<int>(std::min(most_spans, rounds * divide_up(steps + deal.toll, 2)));
    }
    if (deal.spans == 1 || (in_equal_parts && deal.granule == 1)) return nullptr;

    deal.has_record_a_sequence =
        in.batches <= deal.spans && deal.rounds_of(queries) == 1 && queries == in.queries.longest;
    deal.record_count = deal.has_record_a_sequence ? in.batches : deal.spans;
    deal.likely_parts = static_cast<int>(divide_up(deal.spans, std::min<int64_t>(rounds, deal.spans)));
    WorkspaceLayout layout;
    layout.add(deal.record_count * sizeof(CutRound));
    deal.records = static_cast<CutRound*>(workspace);
    const int rows = std::min(deal.lines, in.group * queries);
    const View o = add_floats(layout, workspace, 2 * int64_t{deal.spans}, deal.lanes, rows, problem.o.first.columns);
    const View lse = add_floats(layout, workspace, 2 * int64_t{deal.spans}, deal.lanes, rows, 2);
    deal.slots = {2 * deal.spans, o, lse, layout.bytes()};
    return nullptr;
}

} // namespace cw::attention
