#include <stdexcept>

#include "peers/embedding/gather.hpp"
#include "platform/device/instructions.hpp"
#include "platform/host/hip.hpp"

namespace bench::gather {
namespace {

using cw::Chunk;

// A thread reads one 16-byte chunk of `Steps` rows. Where there is a hash table, a row's first thread also reads one
// random slot, and the row's address does not wait for it.
template <class Index, int Steps, bool Streams>
__global__ __launch_bounds__(threads) void gather_rows(const Job job) {
    const Tile tile = cw::load_constant<Tile>(job.tiles + blockIdx.x);
    const uint32_t first = threadIdx.x * tile.chunks_inverse >> 16;
    const uint32_t chunk = threadIdx.x - first * tile.row_chunks;
    const Index* indices = static_cast<const Index*>(job.indices) + tile.first_position;

    Index rows[Steps];
    CW_UNROLL
    for (int step = 0; step < Steps; ++step) {
        const uint32_t position = first + step * tile.rows_a_step;
        rows[step] =
            first < tile.rows_a_step && position < tile.positions ? cw::load_streaming<Index>(indices + position) : -1;
    }

    Chunk chunks[Steps] = {};
    uint32_t keys[Steps] = {};
    CW_UNROLL
    for (int step = 0; step < Steps; ++step) {
        if (rows[step] < 0) continue;
        const char* address =
            job.weights + tile.table + static_cast<uint64_t>(rows[step]) * tile.stride + chunk * chunk_bytes;
        chunks[step] = cw::load_constant<Chunk>(address);
        if (chunk != 0 || tile.slots == 0) continue;
        const uint64_t slot = uint64_t{static_cast<uint32_t>(rows[step]) * 0x9E3779B1U} * tile.slots >> 32;
        keys[step] = cw::load_constant<uint32_t>(job.hash_table + (tile.first_slot + slot) * job.slot_bytes);
    }

    Chunk digest = {};
    CW_UNROLL
    for (int step = 0; step < Steps; ++step) {
        CW_UNROLL
        for (int word = 0; word < 4; ++word) digest[word] ^= chunks[step][word] ^ keys[step];
    }

    // A thread with no share of the output writes too if its digest is one unlikely value, so no load can be dropped.
    Chunk* const out = static_cast<Chunk*>(job.out);
    if ((digest[0] ^ digest[1]) + (digest[2] ^ digest[3]) == 0x6A09E667U) cw::store(out, digest);
    const uint32_t begin = blockIdx.x * job.out_chunks_a_tile;
    for (uint32_t index = begin + threadIdx.x; index < begin + job.out_chunks_a_tile && index < job.out_chunks;
         index += threads) {
        Streams ? cw::store_streaming(out + index, digest) : cw::store(out + index, digest);
    }
}

template <int Steps, bool Streams>
void launch_steps(const Job& job, hipStream_t stream) {
    const auto kernel = job.wide_indices ? gather_rows<int64_t, Steps, Streams> : gather_rows<int32_t, Steps, Streams>;
    kernel<<<job.tile_count, threads, 0, stream>>>(job);
    if (hipGetLastError() != hipSuccess) throw std::runtime_error("the gather kernel did not launch");
}

template <bool Streams>
void launch_policy(const Job& job, int steps, hipStream_t stream) {
    if (steps == 1) return launch_steps<1, Streams>(job, stream);
    if (steps == 2) return launch_steps<2, Streams>(job, stream);
    if (steps == 4) return launch_steps<4, Streams>(job, stream);
    launch_steps<8, Streams>(job, stream);
}

} // namespace

void launch(const Job& job, int steps, bool streams, void* stream) {
    (streams ? launch_policy<true> : launch_policy<false>)(job, steps, static_cast<hipStream_t>(stream));
}

} // namespace bench::gather
