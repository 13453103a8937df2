// Plans the gather for each number of loads in flight, order of blocks and store policy. The fastest is the baseline.
#include "peers/embedding/gather.hpp"

#include <algorithm>

#include "bench/peer.hpp"
#include "problems/embedding/rows.hpp"

namespace bench::gather {
namespace {

using problems::BadInput;
using problems::Problem;
using Args = cw_embedding_lookup_args;
using Memory = std::shared_ptr<crosswave::Buffer>;

// The stored rows that the indices stand for, so that the gather reads the same ones.
Memory remapped_indices(cw_handle handle, const Args& lookup) {
    auto rows =
        std::make_shared<crosswave::Buffer>(handle, lookup.indices.sizes[0] * cw_dtype_size(lookup.indices.dtype));
    auto args = crosswave::make_args<cw_pruned_hashmap_lookup_args>();
    args.indices = args.out = lookup.indices;
    args.out.data = rows->data();
    args.offsets = lookup.offsets;
    args.hash_table = lookup.hash_table;
    args.remap_offsets = lookup.remap_offsets;
    args.hash_bits = lookup.hash_bits;
    crosswave::run(handle, args);
    return rows;
}

// Table by table, which keeps a table's hot rows in the caches; or mixed, which spreads the hot and the cold over time.
std::vector<Tile> plan_tiles(Problem& problem, int steps, bool mixed) {
    const Args& args = problem.args<Args>();
    const auto entry = [&](const char* name, int64_t index) {
        return problem.operand(name).values().integer_at(index);
    };
    const int64_t features = args.row_types.sizes[0];
    const int64_t batch = (args.offsets.sizes[0] - 1) / features;
    std::vector<std::pair<double, Tile>> timed;
    for (int64_t feature = 0; feature < features; ++feature) {
        const problems::embedding::RowShape shape = {entry("row_types", feature), entry("column_offsets", feature + 1) -
                                                                                      entry("column_offsets", feature)};
        const auto chunks = static_cast<uint32_t>(shape.stride(chunk_bytes) / chunk_bytes);
        if (chunks > threads) throw BadInput("gather takes rows of up to 4096 bytes");
        Tile tile = {entry("table_offsets", feature),
                     0,
                     0,
                     0,
                     0,
                     static_cast<uint32_t>(shape.stride(args.row_alignment)),
                     chunks,
                     (0x10000 + chunks - 1) / chunks,
                     threads / chunks};
        if (args.hash_table.dtype != CW_NONE) {
            tile.first_slot = entry("remap_offsets", feature);
            tile.slots = static_cast<uint32_t>(entry("remap_offsets", feature + 1) - tile.first_slot);
        }
        const int64_t begin = entry("offsets", feature * batch);
        const int64_t end = entry("offsets", (feature + 1) * batch);
        for (tile.first_position = begin; tile.first_position < end; tile.first_position += tile.positions) {
            tile.positions =
                static_cast<uint32_t>(std::min<int64_t>(end - tile.first_position, steps * tile.rows_a_step));
            timed.emplace_back(static_cast<double>(tile.first_position - begin) / static_cast<double>(end - begin),
                               tile);
        }
    }
    if (mixed) std::ranges::stable_sort(timed, {}, &std::pair<double, Tile>::first);
    std::vector<Tile> tiles(timed.size());
    std::ranges::transform(timed, tiles.begin(), &std::pair<double, Tile>::second);
    return tiles;
}

std::vector<Enqueue> prepare(Problem& problem) {
    cw_handle handle = problem.handle();
    const Args& args = problem.args<Args>();
    const size_t out_chunks = (problem.operand("out").values().byte_count() + chunk_bytes - 1) / chunk_bytes;
    const bool aligned = (args.row_alignment | reinterpret_cast<uintptr_t>(args.weights.data)) % chunk_bytes == 0;
    if (!aligned || args.host_weights.dtype != CW_NONE || args.remap_array.dtype != CW_NONE ||
        args.indices.strides[0] != 1 || args.indices.sizes[0] == 0 || out_chunks > INT32_MAX) {
        throw BadInput(
            "gather needs aligned tables on the device, packed indices, no remap array and under 32 GiB of output");
    }
    problem.run(nullptr);
    if (problem.operand("bad_count").download().at(0) != problem.operand("bad_count").values().at(0)) {
        throw BadInput("gather checks no bounds, and this problem has bad indices");
    }
    const Memory rows = args.hash_table.dtype != CW_NONE ? remapped_indices(handle, args) : nullptr;
    const auto out = std::make_shared<crosswave::Buffer>(handle, out_chunks * chunk_bytes);

    std::vector<Enqueue> variants;
    for (const int steps : {1, 2, 4, 8}) {
        for (const bool mixed : {false, true}) {
            const auto tiles = std::make_shared<crosswave::Buffer>(handle, plan_tiles(problem, steps, mixed));
            const size_t count = tiles->bytes() / sizeof(Tile);
            const size_t share = ((out_chunks + count - 1) / count + 7) / 8 * 8; // whole cache lines
            const Job job = {static_cast<const Tile*>(tiles->data()),
                             static_cast<uint32_t>(count),
                             static_cast<const char*>(args.weights.data),
                             rows != nullptr ? rows->data() : args.indices.data,
                             static_cast<const char*>(args.hash_table.data),
                             static_cast<uint32_t>(2 * cw_dtype_size(args.hash_table.dtype)),
                             out->data(),
                             static_cast<uint32_t>(out_chunks),
                             static_cast<uint32_t>(share),
                             args.indices.dtype == CW_I64};
            for (const bool streams : {false, true}) {
                variants.emplace_back([=, owned = std::array{rows, out, tiles}](cw_stream stream) {
                    launch(job, steps, streams, stream);
                });
            }
        }
    }
    return variants;
}

const bool registered = add_peer("gather", "embedding_lookup", false, prepare);

} // namespace
} // namespace bench::gather
