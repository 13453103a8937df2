// A block takes a stretch of entries, so every matrix is balanced. A team of `Lanes` lanes, one or eight, takes eight
// entries at a time, with its lanes along their sums. Adding those up leaves each lane with the entries that it writes.
#pragma once

#include "ops/sparse/entry_rows.hpp"

namespace cw::sparse {

// A lane reads `Width` neighbours of each factor at once.
template <class Types, int Lanes, int Width>
struct SamplingKernel : KernelDefaults {
    using Arch = AnyChip;
    using Scalar = typename Types::Scalar;
    using Index = typename Types::Index;
    using Params = Sampling;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = Types::fixed ? 2 : 1;
    static constexpr unsigned promises = sizeof(Scalar) < 16 ? promise::no_spills : 0;
    static constexpr int together = 8;
    using Rows = EntryRows<Index, threads, together>;
    static constexpr int span = Rows::span;

    struct alignas(2 * sizeof(Index)) Entry {
        Index row, column; // 0 if it is skipped
    };

    struct SharedStorage {
        Rows rows;
        alignas(chunk_bytes) Entry entries[span];
    };

    static CW_DEVICE void run(const Sampling& problem, SharedStorage& shared, int64_t block) {
        const Matrix& c = problem.c;
        const int64_t batch = c.batches > 1 ? block % c.batches : 0;
        const int64_t begin = (c.batches > 1 ? block / c.batches : block) * span;
        const int count = static_cast<int>(smaller<int64_t>(span, c.entries - begin));
        const unsigned good = stage(c, shared, batch, begin, count);
        const auto write_own = [&](int step, Scalar sum) CW_INLINE_LAMBDA {
            if (const int place = step * threads + thread_index(); place < count)
                write(problem, batch, begin + place,
                      (good >> step & 1) != 0 ? scalar_cast<Scalar>(problem.alpha) * sum : Scalar{});
        };
        Scalar sums[together];
        if constexpr (Lanes == 1) {
            sample(problem, batch, shared.entries + thread_index(), threads, sums);
            CW_UNROLL
            for (int step = 0; step < together; ++step) write_own(step, sums[step]);
        } else {
            CW_NO_UNROLL
            for (int step = 0; step * threads < count; ++step) {
                sample(problem, batch, shared.entries + step * threads + thread_index() / Lanes * Lanes, 1, sums);
                write_own(step, own_total<together>(sums, thread_index() % Lanes));
            }
        }
    }

  private:
    static_assert(Lanes == 1 || Lanes == together);

    // Returns a bit for each of the thread's entries that counts. It ends with a barrier.
    static CW_DEVICE unsigned stage(const Matrix& c, SharedStorage& shared, int64_t batch, int64_t begin, int count) {
        int64_t rows[together], columns[together];
        const auto fetch = [&](const Indices& array, int64_t(&indices)[together]) CW_INLINE_LAMBDA {
            with_indices(array, batch, [&](auto all) CW_INLINE_LAMBDA {
                CW_UNROLL
                for (int step = 0; step < together; ++step)
                    indices[step] = all.read_once(begin + smaller(step * threads + thread_index(), count - 1));
            });
        };
        fetch(c.columns, columns);
        if (c.compressed) {
            shared.rows.find(c, batch, begin);
            Rows::count_bad_offsets(c, batch, begin);
            CW_UNROLL
            for (int step = 0; step < together; ++step)
                rows[step] = shared.rows[smaller(step * threads + thread_index(), count - 1)];
        } else {
            fetch(c.rows, rows);
        }
        unsigned good = 0;
        int bad = 0;
        CW_UNROLL
        for (int step = 0; step < together; ++step) {
            const int place = step * threads + thread_index();
            const bool has_row = in_range(rows[step], c.row_count),
                       counts = has_row && in_range(columns[step], c.column_count);
            const bool is_padding =
                c.compressed ? !has_row : rows[step] == c.row_count && columns[step] == c.column_count;
            good |= counts ? 1U << step : 0;
            bad += counts || is_padding || place >= count ? 0 : 1;
            shared.entries[place] = {static_cast<Index>(counts ? rows[step] : 0),
                                     static_cast<Index>(counts ? columns[step] : 0)};
        }
        add_to_counter(c.bad_count, bad);
        shared_sync();
        return good;
    }

    static CW_DEVICE void sample(const Sampling& problem, int64_t batch, const Entry* entries, int apart,
                                 Scalar (&sums)[together]) {
        Index rows[together], columns[together];
        CW_UNROLL
        for (int entry = 0; entry < together; ++entry) {
            rows[entry] = entries[entry * apart].row;
            columns[entry] = entries[entry * apart].column;
            sums[entry] = {};
        }
        CW_NO_UNROLL
        for (int64_t item = batch; item < batch + problem.summed; ++item) {
            CW_NO_UNROLL
            for (int64_t term = thread_index() % Lanes * Width; term < problem.left.columns; term += Lanes * Width)
                add_terms(problem, item, term, rows, columns, sums);
        }
    }

    static CW_DEVICE void add_terms(const Sampling& problem, int64_t batch, int64_t term, const Index (&rows)[together],
                                    const Index (&columns)[together], Scalar (&sums)[together]) {
        const auto lefts = read(problem.left, batch, term, rows), rights = read(problem.right, batch, term, columns);
        CW_UNROLL
        for (int entry = 0; entry < together; ++entry) {
            const auto first = bit_cast<Values>(lefts[entry]), second = bit_cast<Values>(rights[entry]);
            CW_UNROLL
            for (int index = 0; index < Width; ++index)
                sums[entry] = multiply_add(convert<Scalar>(first[index]), convert<Scalar>(second[index]), sums[entry]);
        }
    }

    // Fixed types wait as they are stored, in whole words.
    template <class Any>
    struct Waiting {
        using Values = Vector<Scalar, 1>;
        using Bits = Values;
    };
    template <class T>
    struct Waiting<FixedTypes<T>> {
        using Values = Vector<T, Width>;
        using Bits = Vector<uint32_t, sizeof(Values) / 4>;
    };
    using Values = typename Waiting<Types>::Values;
    using Bits = typename Waiting<Types>::Bits;

    static CW_DEVICE Vector<Bits, together> read(const Dense& factor, int64_t batch, int64_t term,
                                                 const Index (&rows)[together]) {
        using Unsigned = std::make_unsigned_t<Index>;
        Vector<Bits, together> runs;
        Types::with_stored(factor.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            const char* const top = pinned(reinterpret_cast<const char*>(element_of<T>(factor, batch, 0, term)));
            auto row_bytes = static_cast<Unsigned>(factor.row_stride * sizeof(T));
            if constexpr (Types::fixed) row_bytes = opaque(row_bytes); // or the products are widened to 64 bits
            CW_UNROLL
            for (int entry = 0; entry < together; ++entry) {
                const char* const address = top + uint64_t{static_cast<Unsigned>(rows[entry])} * row_bytes;
                if constexpr (Types::fixed) {
                    runs[entry] = load_constant<Bits>(address);
                } else {
                    runs[entry] = {convert<Scalar>(load_constant<T>(address))};
                }
            }
        });
        return runs;
    }

    // Word by word: a choice between two structs would become an index, which moves their array to memory.
    static CW_DEVICE Scalar choose(bool is_first, Scalar first, Scalar second) {
        using Words = Vector<uint32_t, sizeof(Scalar) / 4>;
        auto words = bit_cast<Words>(first);
        const auto others = bit_cast<Words>(second);
        CW_UNROLL
        for (int word = 0; word < static_cast<int>(sizeof words) / 4; ++word)
            words[word] = is_first ? +words[word] : +others[word];
        return bit_cast<Scalar>(words);
    }

    // Each step halves the entries that a lane has, and gives the other half to the lane that keeps them.
    template <int Count>
    static CW_DEVICE Scalar own_total(const Scalar (&sums)[Count], int member) {
        if constexpr (Count == 1) {
            return sums[0];
        } else {
            constexpr int half = Count / 2;
            const bool is_upper = (member & half) != 0;
            Scalar kept[half];
            CW_UNROLL
            for (int entry = 0; entry < half; ++entry) {
                const Scalar own = choose(is_upper, sums[half + entry], sums[entry]);
                const Scalar given = choose(is_upper, sums[entry], sums[half + entry]);
                kept[entry] = own + shuffle_xor<half>(given);
            }
            return own_total<half>(kept, member);
        }
    }

    static CW_DEVICE void write(const Sampling& problem, int64_t batch, int64_t entry, Scalar result) {
        AnyTypes<Scalar>::with_stored(problem.c.values.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            T* const address = view_of<T>(problem.c.values, batch).address(entry);
            const auto beta = scalar_cast<Scalar>(problem.beta);
            if (!(beta == Scalar{})) result = multiply_add(beta, convert<Scalar>(*address), result);
            store_streaming(address, convert<T>(result));
        });
    }
};

} // namespace cw::sparse
