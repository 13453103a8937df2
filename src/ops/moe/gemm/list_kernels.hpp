// Launches that read the sorted list before the product does.
#pragma once

#include "ops/moe/gemm/operands.hpp"
#include "platform/device/next_launch.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/block_scan.hpp"
#include "tile/product/widening.hpp"

namespace cw::moe {

// One block, with a thread to a tile: joins each run of one expert's tiles, and cuts it into strips.
template <int WaveSize>
struct JoinTiles : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Params = Strips;
    static constexpr int threads = 512;

    struct SharedStorage {
        BlockScan<int, WaveSize, threads> run_starts;
        BlockScan<int, WaveSize, threads> strips;
    };

    static CW_DEVICE void run(const Strips& strips, SharedStorage& shared, int64_t /*block*/) {
        admit_next_launch();
        const SortedList& list = strips.list;
        const int length = list.length();
        const int tile_size = list.tile_size.value;
        const int tiles = divide_up(length, tile_size);
        int open_run = 0;
        int count = 0;
        CW_NO_UNROLL
        for (int first_tile = 0; first_tile < tiles; first_tile += threads) {
            const int tile = smaller(first_tile + thread_index(), tiles - 1);
            const int expert = list.expert_ids.read(tile);
            const int begin = tile * tile_size;
            const int end = first_tile + thread_index() < tiles ? smaller(begin + tile_size, length) : begin;
            const auto start =
                shared.run_starts.run(expert != list.expert_ids.read(larger(tile - 1, 0)) ? begin : open_run,
                                      [](int one, int other) CW_INLINE_LAMBDA { return larger(one, other); });

            // The run's strips that begin in this tile.
            const int first_strip = divide_up(begin - start.inclusive, strips.rows);
            const int own = divide_up(end - start.inclusive, strips.rows) - first_strip;
            const auto place = shared.strips.run(own, [](int one, int other) CW_INLINE_LAMBDA { return one + other; });
            StripStart* const starts = strips.joined_starts + count + place.inclusive - own;
            CW_NO_UNROLL
            for (int strip = 0; strip < own; ++strip) {
                starts[strip] = {start.inclusive + (first_strip + strip) * strips.rows, expert};
            }
            open_run = start.total;
            count += place.total;
        }
        if (thread_index() != 0) return;
        strips.joined_starts[count] = {length, -1};
        *strips.joined_count = count;
    }
};

// Copies a's rows into the list's order, aligned, and padded with zeros to whole chunks: as they are, with any scales
// as f32; or for a kernel that widens the weights. The rows of padding entries are left as they are, since what comes
// of them is never stored. Without `HasCodes` it takes fewer registers, and more of its loads are in flight.
template <bool HasCodes>
struct CopyRows : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 4;
    static constexpr int row_threads = 64;
    static constexpr int rows_a_block = threads / row_threads;

    struct Params {
        Strips strips;
        InputRows from;
        InputRows to;
        RowAddress* addresses; // null unless the product needs them, and then leaves the index to this launch too
        PairMatrix terms;
        EntryIndex index;
        int64_t blocks;
        int64_t* bad;
        bool widens;
        KOrder order;
        PairMatrix row_scales; // which join the copy's
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        admit_next_launch();
        const Strips& strips = params.strips;
        strips.list.count_bad(params.bad, block, params.blocks, threads);
        const int length = strips.list.length();
        const int64_t rows = int64_t{strips.count(length)} * strips.rows;
        const int lane = lane_index<row_threads>();
        CW_NO_UNROLL
        for (int64_t row = block * rows_a_block + wave_index<row_threads>(); row < rows;
             row += params.blocks * rows_a_block) {
            const Strip strip = strips.at(static_cast<int>(row / strips.rows), length);
            const int entry = strip.first + static_cast<int>(row % strips.rows);
            Pair pair = strips.list.pair_at(entry, strip.end, strips.list.live_tokens());
            if (!strips.list.has_expert(strip.expert)) pair = {};
            if (params.addresses != nullptr && lane == 0) {
                const int64_t offset = pair.token() * params.terms.batch_stride + pair.slot() * params.terms.row_stride;
                params.addresses[row] = {pair.exists() ? 2 * offset : -1,
                                         {pair, strips.list.weight_at(entry, strip.end)}};
                params.index.record(strips.list, pair, entry);
            }
            if (!pair.exists()) continue;
            const CodedLine from = params.from.line(pair, entry), to = params.to.line(pair, entry);
            if (HasCodes && params.widens) {
                widen_row(params, from, const_cast<char*>(to.data), lane);
            } else {
                copy_row(params, from, const_cast<char*>(to.data), lane);
                if (HasCodes && params.to.coding.scales.present())
                    copy_scales(params, pair, from, const_cast<char*>(to.scales), lane);
            }
        }
    }

  private:
    static CW_DEVICE void copy_row(const Params& params, const CodedLine& from, char* destination, int lane) {
        constexpr int batch = 4;
        const int element_bytes = params.from.element_bytes(), bytes = params.from.depth * element_bytes;
        const int in_chunks = params.from.has_chunks() ? bytes / chunk_bytes * chunk_bytes : 0;
        CW_NO_UNROLL
        for (int first = lane * chunk_bytes; first < in_chunks; first += batch * row_threads * chunk_bytes) {
            Chunk chunks[batch] = {};
            CW_UNROLL
            for (int turn = 0; turn < batch; ++turn) {
                const int byte = first + turn * row_threads * chunk_bytes;
                if (byte < in_chunks) chunks[turn] = load_constant<Chunk>(from.data + byte);
            }
            CW_UNROLL
            for (int turn = 0; turn < batch; ++turn) {
                const int byte = first + turn * row_threads * chunk_bytes;
                if (byte < in_chunks) store(destination + byte, chunks[turn]);
            }
        }
        CW_NO_UNROLL
        for (int k = in_chunks / element_bytes + lane; k < params.to.depth; k += row_threads) {
            const bool exists = k < params.from.depth;
            if (element_bytes == 1) destination[k] = exists ? from.data[k * from.k_stride] : char{0};
            if (element_bytes == 2)
                store(destination + 2 * k, exists ? load<uint16_t>(from.data + k * from.k_stride) : uint16_t{0});
        }
    }

    static CW_DEVICE void copy_scales(const Params& params, Pair pair, const CodedLine& from, char* destination,
                                      int lane) {
        const Coding& coding = params.from.coding;
        const PairMatrix& rows = params.row_scales;
        const float factor = rows.present() ? load_constant<float>(rows.at(pair.token(), pair.slot(), 0).data) : 1;
        CW_NO_UNROLL
        for (int block = lane; block <= coding.last_block; block += row_threads)
            store(destination + block * sizeof(float),
                  factor * coding.scale_of(coding.fetch_scale(from.scales + block * from.scale_stride)));
    }

    static CW_DEVICE void widen_row(const Params& params, const CodedLine& from, char* destination, int lane) {
        CW_NO_UNROLL
        for (int first = lane * widened_run; first < params.to.depth; first += row_threads * widened_run)
            write_widened_run(line_format(params.from), from, first, params.order,
                              reinterpret_cast<uint16_t*>(destination) + first);
    }
};

} // namespace cw::moe
