// Copies operands of any strides and alignment into aligned lines, padded with zeros to whole chunks.
#pragma once

#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/arithmetic.hpp"
#include "tile/product/pack_job.hpp"

namespace cw {

// Both operands of a product go in one launch. T is an unsigned integer of the element's size.
template <class T>
struct PackOperands : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = 4;
    static constexpr int chunks_a_thread = 4;
    static constexpr int elements = chunk_bytes / sizeof(T);

    struct Params {
        PackJob first;
        PackJob second;
    };

    static CW_HOST_DEVICE int64_t chunks_of(const PackJob& job) {
        return job.batches * job.lines * (job.pitch / elements);
    }
    static CW_HOST_DEVICE int64_t blocks_of(const PackJob& job) {
        return divide_up(chunks_of(job), threads * chunks_a_thread);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const int64_t first_blocks = blocks_of(params.first);
        if (block < first_blocks) {
            copy(params.first, block);
        } else {
            copy(params.second, block - first_blocks);
        }
    }

  private:
    // A job has fewer than 2^31 chunks, so that 32-bit division will do.
    static CW_DEVICE void copy(const PackJob& job, int64_t block) {
        const auto total = static_cast<uint32_t>(chunks_of(job));
        const auto line_chunks = static_cast<uint32_t>(job.pitch / elements);
        const auto lines = static_cast<uint32_t>(job.lines);
        const auto first = static_cast<uint32_t>(block * threads * chunks_a_thread + thread_index());

        Chunk chunks[chunks_a_thread];
        CW_UNROLL
        for (int turn = 0; turn < chunks_a_thread; ++turn) {
            const uint32_t chunk = smaller(first + turn * threads, total - 1);
            const uint32_t line = chunk / line_chunks;
            const T* source =
                static_cast<const T*>(job.source) + line / lines * job.batch_stride + line % lines * job.line_stride;
            chunks[turn] = read(job, source, int64_t{chunk % line_chunks} * elements);
        }
        CW_UNROLL
        for (int turn = 0; turn < chunks_a_thread; ++turn) {
            const uint32_t chunk = first + turn * threads;
            if (chunk < total) store(static_cast<Chunk*>(job.destination) + chunk, chunks[turn]);
        }
    }

    static CW_DEVICE Chunk read(const PackJob& job, const T* line, int64_t first) {
        // Away from a line's ends, the two aligned chunks around ours are the line's own memory.
        if (job.element_stride == 1 && first >= elements && first + 2 * elements <= job.length) {
            return read_misaligned(reinterpret_cast<const char*>(line + first));
        }
        Vector<T, elements> values;
        CW_UNROLL
        for (int index = 0; index < elements; ++index) {
            values[index] = first + index < job.length ? line[(first + index) * job.element_stride] : T{0};
        }
        return bit_cast<Chunk>(values);
    }

    static CW_DEVICE Chunk read_misaligned(const char* address) {
        const auto shift = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(address) % chunk_bytes);
        auto words = load<Vector<uint32_t, 8>>(address - shift);
        CW_UNROLL
        for (int word = 0; word < 6; ++word) words[word] = (shift & 8U) != 0 ? words[word + 2] : words[word];
        CW_UNROLL
        for (int word = 0; word < 5; ++word) words[word] = (shift & 4U) != 0 ? words[word + 1] : words[word];
        Chunk chunk;
        CW_UNROLL
        for (int word = 0; word < 4; ++word) {
            chunk[word] = static_cast<uint32_t>((uint64_t{words[word + 1]} << 32 | words[word]) >> shift % 4 * 8);
        }
        return chunk;
    }
};

} // namespace cw
