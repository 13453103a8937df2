// The forward pass on Hopper.
#include <functional>
#include <numeric>

#include "ops/attention/variants.hpp"
#include "ops/attention/wgmma_forward_kernel.hpp"

namespace cw::attention {

template <int Size, int Keys, int Stages, class Hooks, int Groups, int EfficiencyPercent, int ValueSize = Size>
struct WgmmaForwardRow {
    using Arch = Hopper;
    static constexpr Profile profile{Size,
                                     WgmmaGroups<Groups>::own_lines,
                                     Keys,
                                     1,
                                     Hooks::options,
                                     !Hooks::folds_scale,
                                     EfficiencyPercent / 100.0,
                                     ValueSize};

    static Offer assess(const Device& device, const Forward& problem) {
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        if (const char* reason = tma_refusal(problem.in, {&problem.o})) return Offer::refuse(reason);
        return Offer::accept(estimate(device, profile, problem.in, 2), CW_WORKSPACE_ALIGNMENT);
    }

    static void launch(const Queue& queue, const Forward& problem, void* workspace) {
        const Order order = make_order(queue.device, problem.in, profile.own_lines, false);
        launch_tiles(queue, problem, TileQueue::start(queue, order, workspace), problem.in.batches, Keys);
    }

    static void launch_tiles(const Queue& queue, const Forward& problem, const TileQueue& tiles, int pages,
                             int box_keys) {
        const Inputs& in = problem.in;
        const WgmmaForwardParams params{TmaView::make(in.q, in.batches, in.heads, profile.own_lines),
                                        TmaView::make(in.k, pages, in.key_heads, box_keys),
                                        TmaView::make(in.v, pages, in.key_heads, box_keys),
                                        bias_for_tma(in, profile.own_lines),
                                        problem,
                                        tiles,
                                        box_keys,
                                        std::min(Keys / box_keys, most_fetchers)};
        dispatch_input_type(in, [&]<class T>(T) {
            cw::launch<WgmmaForwardKernel<T, Size, Keys, Stages, Hooks, Groups, ValueSize>>(queue, {tiles.blocks},
                                                                                            params);
        });
    }
};

// In a paged batch, `Row` takes the long sequences, and a decoding instance the others.
template <class Row>
struct Paged {
    static constexpr int least_queries = 97; // fewer leave most of a tile empty, and gain by splitting their keys

    Instance<Forward> decoding;

    [[nodiscard]] Offer assess(const Device& device, const Forward& problem) const {
        const Inputs& in = problem.in;
        Profile profile = Row::profile;
        profile.options |= option::pages;
        if (!in.pages.present()) return Offer::refuse("it needs a page table");
        if (const char* reason = refusal(profile, problem)) return Offer::refuse(reason);
        if (const char* reason = tma_refusal(in, {&problem.o})) return Offer::refuse(reason);
        if (in.pages.page_size.value % page_granule != 0 || in.pages.pages == 0)
            return Offer::refuse("it needs pages of a multiple of 16");
        if (in.queries.longest < least_queries) return Offer::refuse("no sequence has over 96 queries");
        if (!in.queries.are_ragged()) return Offer::accept(estimate(device, profile, in, 2), CW_WORKSPACE_ALIGNMENT);
        const Offer rest = decoding.assess(device, short_part(problem));
        if (rest.refusal != nullptr) return rest;
        return Offer::accept(estimate(device, profile, in, 2) + 3 * launch_cost, list_bytes(in) + rest.workspace_bytes);
    }

    void launch(const Queue& queue, const Forward& problem, void* workspace) const {
        const Inputs& in = problem.in;
        const int box_keys = std::gcd(in.pages.page_size.value, Row::profile.other_lines);
        if (!in.queries.are_ragged()) { // so all are long
            const Order order = make_order(queue.device, in, Row::profile.own_lines, false);
            return Row::launch_tiles(queue, problem, TileQueue::start(queue, order, workspace), in.pages.pages,
                                     box_keys);
        }
        auto* const list = static_cast<TileList*>(workspace);
        const int capacity = most_tiles(in);
        cw::launch<ListTiles>(queue, {1},
                              {in.queries, in.batches, least_queries, Row::profile.own_lines, capacity, list});
        const Order order{static_cast<uint32_t>(capacity), static_cast<uint32_t>(in.heads), 1};
        const auto blocks = static_cast<uint32_t>(smaller<int64_t>(order.count(), queue.device.compute_units));
        Forward uncounted = problem;
        uncounted.in.bad_count = nullptr;
        Row::launch_tiles(queue, uncounted, {order, &list->taken, blocks, list}, in.pages.pages, box_keys);
        decoding.launch(queue, short_part(problem), workspace_part(workspace, list_bytes(in)));
    }

  private:
    static Forward short_part(Forward problem) {
        problem.most_queries = least_queries - 1;
        return problem;
    }
    static int most_tiles(const Inputs& in) {
        constexpr int lines = Row::profile.own_lines;
        const int64_t padded = int64_t{in.batches} * divide_up(in.queries.longest, lines);
        const int64_t packed = in.queries.rows / lines + in.queries.rows / least_queries + 1;
        return static_cast<int>(in.queries.packed() ? std::min(padded, packed) : padded);
    }
    static size_t list_bytes(const Inputs& in) {
        return round_up(sizeof(TileList) + most_tiles(in) * sizeof(ListedTile), CW_WORKSPACE_ALIGNMENT);
    }
};

// After the decoding instances.
template <class Row>
void add_with_pages(Table<Forward>& table, const std::string& name, const char* decoding) {
    add_rows<Row>(table, name);
    const Paged<Row> paged{*std::ranges::find_if(table.instances(), [&](const Instance<Forward>& instance) {
        return instance.name == decoding && (instance.targets & Hopper::targets) != 0;
    })};
    table.add({name + "_paged", Hopper::targets, 0, std::bind_front(&Paged<Row>::assess, paged),
               std::bind_front(&Paged<Row>::launch, paged)});
}

void add_wgmma_instances(Table<Forward>& table) {
    add_with_pages<WgmmaForwardRow<64, 128, 4, PlainScores, 2, 60>>(table, "wgmma_64_plain", "decode_64");
    add_with_pages<WgmmaForwardRow<128, 128, 2, PlainScores, 2, 80>>(table, "wgmma_128_plain", "decode_128");
    add_with_pages<WgmmaForwardRow<64, 128, 3, AnyScores, 2, 48>>(table, "wgmma_64", "decode_64");
    add_with_pages<WgmmaForwardRow<128, 64, 3, AnyScores, 2, 60>>(table, "wgmma_128", "decode_128");
    add_with_pages<WgmmaForwardRow<64, 128, 4, PlainScores, 3, 71>>(table, "wgmma_64_plain_192", "decode_64");
    add_rows<WgmmaForwardRow<64, 128, 2, BiasedScores, 3, 56>>(table, "wgmma_64_192");
    add_rows<WgmmaForwardRow<192, 128, 2, PlainScores, 2, 80, 128>>(table, "wgmma_192x128_plain");
    add_with_pages<WgmmaForwardRow<256, 64, 2, PlainScores, 2, 78>>(table, "wgmma_256_plain", "decode_256");
    add_with_pages<WgmmaForwardRow<256, 64, 2, UntiledScores, 2, 66>>(table, "wgmma_256", "decode_256");
}

} // namespace cw::attention
