// CSR to dense. A block builds a window of one row in shared memory and writes it out once, zeros and all.
#pragma once

#include "ops/sparse/bad_data.hpp"

namespace cw::sparse {

// Four blocks must fit on a compute unit.
template <class Arch>
constexpr int window_sum_bytes = (Arch::shared_bytes > portable_shared_bytes ? 32 : 14) * 1024;

template <class Chip, class T>
struct WindowKernel : KernelDefaults {
    using Arch = Chip;
    using Sum = SumOf<T>;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = sizeof(T) <= 8 ? 4 : 3;
    static constexpr int window = window_sum_bytes<Arch> / sizeof(Sum);
    static constexpr int per_chunk = chunk_bytes / sizeof(T);

    struct Params {
        Matrix a;
        Dense dense;
        int64_t windows; // in a row
        bool writes_chunks;
    };

    struct SharedStorage {
        alignas(chunk_bytes) Sum sums[window];
        uint32_t taken[window / 32];
        int has_duplicates;
    };

    // A row's entries, and the columns of the window.
    struct Part {
        int64_t begin;
        int64_t end;
        int64_t first_column;
        int width;

        [[nodiscard]] CW_DEVICE int place_of(int64_t column) const {
            const uint64_t place = static_cast<uint64_t>(column) - static_cast<uint64_t>(first_column);
            return place < static_cast<uint64_t>(width) ? static_cast<int>(place) : -1;
        }
    };

    static CW_DEVICE void clear_sums(SharedStorage& shared, int width) {
        constexpr int step = chunk_bytes / sizeof(Sum);
        CW_NO_UNROLL
        for (int place = thread_index() * step; place < width; place += threads * step)
            store(shared.sums + place, Chunk{});
    }

    // Returns how many of this thread's have a column out of range.
    static CW_DEVICE int place_entries(const Matrix& a, const Part& part, SharedStorage& shared) {
        constexpr int together = 4;
        int bad = 0;
        CW_NO_UNROLL
        for (int64_t first = part.begin + thread_index(); first < part.end; first += together * threads) {
            int places[together];
            T values[together];
            CW_UNROLL
            for (int step = 0; step < together; ++step) {
                const int64_t entry = first + step * threads;
                values[step] = entry < part.end ? view_of<T>(a.values)[entry] : T{};
            }
            with_indices(a.columns, 0, [&](auto columns) CW_INLINE_LAMBDA {
                CW_UNROLL
                for (int step = 0; step < together; ++step) {
                    const int64_t entry = first + step * threads;
                    const int64_t column = entry < part.end ? columns[entry] : -1;
                    places[step] = part.place_of(column);
                    bad += int{entry < part.end} & int{!in_range(column, a.column_count)};
                }
            });
            CW_UNROLL
            for (int step = 0; step < together; ++step) {
                if (places[step] < 0) continue;
                const uint32_t bit = 1U << (places[step] & 31);
                if ((atomic_or(&shared.taken[places[step] >> 5], bit) & bit) != 0) {
                    atomic_or(&shared.has_duplicates, 1);
                } else {
                    shared.sums[places[step]] = Sum{} + convert<Sum>(values[step]);
                }
            }
        }
        return bad;
    }

    // Duplicates must add in a fixed order, so every thread reads all the entries and adds those of its own columns.
    static CW_DEVICE void add_entries(const Matrix& a, const Part& part, SharedStorage& shared) {
        CW_NO_UNROLL
        for (int64_t entry = part.begin; entry < part.end; ++entry) {
            const int place = part.place_of(a.columns.at(entry));
            if (place % threads == thread_index()) shared.sums[place] += convert<Sum>(view_of<T>(a.values)[entry]);
        }
    }

    template <int Count>
    static CW_DEVICE void write_window(const SharedStorage& shared, int width, T* first, int64_t stride) {
        CW_NO_UNROLL
        for (int place = thread_index() * Count; place < width; place += threads * Count) {
            const auto sums = load<Vector<Sum, Count>>(shared.sums + place);
            Vector<T, Count> stored;
            CW_UNROLL
            for (int index = 0; index < Count; ++index) stored[index] = convert<T>(sums[index]);
            store_streaming(first + place * stride, stored);
        }
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Matrix& a = params.a;
        const int64_t row = block / params.windows;
        const int64_t first_column = (block - row * params.windows) * window;
        const int64_t begin = a.rows.at(row);
        const int64_t end = a.rows.at(row + 1);
        const Part part{clamped<int64_t>(begin, 0, a.entries), clamped<int64_t>(end, 0, a.entries), first_column,
                        within_tile(a.column_count - first_column, window)};

        clear_sums(shared, part.width);
        if (thread_index() < window / 32) shared.taken[thread_index()] = 0;
        if (thread_index() == 0) shared.has_duplicates = 0;
        shared_sync();
        const int bad_offsets = int{thread_index() == 0 && are_bad_offsets(begin, end, a.entries)};
        const int bad = bad_offsets + place_entries(a, part, shared);
        if (first_column == 0) add_to_counter(a.bad_count, bad);
        shared_sync();
        if (shared.has_duplicates != 0) {
            clear_sums(shared, part.width);
            shared_sync();
            add_entries(a, part, shared);
            shared_sync();
        }

        T* const first = element_of<T>(params.dense, 0, row, first_column);
        if (params.writes_chunks) return write_window<per_chunk>(shared, part.width, first, 1);
        write_window<1>(shared, part.width, first, params.dense.column_stride);
    }
};

} // namespace cw::sparse
