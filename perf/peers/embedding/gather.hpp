// The floor under an embedding lookup: a kernel that only reads the same indices and rows, and writes an output of
// the same size. It ignores the bags, so every block has the same amount to read, and it checks and decodes nothing.
#pragma once

#include <cstdint>

namespace bench::gather {

constexpr int threads = 256;
constexpr int chunk_bytes = 16;

// A block's work, planned on the host.
struct alignas(chunk_bytes) Tile {
    int64_t table;          // bytes into the blob
    int64_t first_position; // among the indices
    int64_t first_slot;     // of the table's hash table
    uint32_t slots;         // 0 if it has none
    uint32_t positions;
    uint32_t stride;
    uint32_t row_chunks;
    uint32_t chunks_inverse; // 2^16 / row_chunks, rounded up
    uint32_t rows_a_step;
};

struct Job {
    const Tile* tiles;
    uint32_t tile_count;
    const char* weights;
    const void* indices;
    const char* hash_table;
    uint32_t slot_bytes;
    void* out;
    uint32_t out_chunks;
    uint32_t out_chunks_a_tile;
    bool wide_indices;
};

// `steps`, the loads that a thread has in flight, is 1, 2, 4 or 8.
void launch(const Job& job, int steps, bool streams, void* stream);

} // namespace bench::gather
