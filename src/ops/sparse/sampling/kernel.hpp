// A block takes a stretch of entries, so every matrix is balanced. A team of `Lanes` lanes takes as many entries at a
// time, with its lanes along their sums. Adding those up leaves each lane with one entry, which it writes.
#pragma once

#include "ops/sparse/entry_rows.hpp"

namespace cw::sparse {

// A lane reads `Width` neighbours of each factor at once.
template <int WaveSize, class Types, int Lanes, int Width>
struct SamplingKernel : KernelDefaults {
    using Arch = Wave<WaveSize>;
    using Scalar = typename Types::Scalar;
    using Index = typename Types::Index;
    using Params = Sampling;
    static constexpr int threads = 256;
    static constexpr int resident_blocks = Types::fixed ? 2 : 1;
    using SharedStorage = EntryRows<Index, threads, Lanes == 1 ? 8 : 4>;
    static constexpr int span = SharedStorage::span;

    static CW_DEVICE void run(const Sampling& problem, SharedStorage& rows, int64_t block) {
        const Matrix& c = problem.c;
        const int64_t batch = c.batches > 1 ? block % c.batches : 0;
        const int64_t begin = (c.batches > 1 ? block / c.batches : block) * span;
        const int count = static_cast<int>(smaller<int64_t>(span, c.entries - begin));
        if (c.compressed) {
            rows.find(c, batch, begin);
            SharedStorage::count_bad_offsets(c, batch, begin);
        }
        int bad = 0;
        CW_NO_UNROLL
        for (int first = 0; first < count; first += threads) {
            const int place = smaller(first + thread_index(), count - 1);
            const int64_t row = c.compressed ? rows[place] : c.rows.at(begin + place, batch);
            const int64_t column = c.columns.at(begin + place, batch);
            const bool good = in_range(row, c.row_count) && in_range(column, c.column_count);
            const Scalar sum = sample(problem, batch, static_cast<Index>(good ? row : 0), static_cast<Index>(good ? column : 0));
            if (first + thread_index() >= count) continue;
            const bool is_padding = c.compressed ? !in_range(row, c.row_count) : row == c.row_count && column == c.column_count;
            bad += good || is_padding ? 0 : 1;
            write(problem, batch, begin + place, good ? scalar_cast<Scalar>(problem.alpha) * sum : Scalar{});
        }
        add_to_counter(c.bad_count, bad);
    }

  private:
    // By whole waves, for each lane's own entry.
    static CW_DEVICE Scalar sample(const Sampling& problem, int64_t batch, Index row, Index column) {
        const int member = thread_index() % Lanes;
        Index rows[Lanes], columns[Lanes];
        CW_UNROLL
        for (int entry = 0; entry < Lanes; ++entry) {
            const int owner = lane_index<WaveSize>() - member + entry;
            rows[entry] = Lanes > 1 ? shuffle(row, owner) : row;
            columns[entry] = Lanes > 1 ? shuffle(column, owner) : column;
        }
        Scalar sums[Lanes] = {};
        CW_NO_UNROLL
        for (int64_t item = batch; item < batch + problem.summed; ++item) {
            CW_NO_UNROLL
            for (int64_t term = member * Width; term < problem.left.columns; term += Lanes * Width)
                add_terms(problem, item, term, rows, columns, sums);
        }
        return own_total<Lanes>(sums, member);
    }

    static CW_DEVICE void add_terms(const Sampling& problem, int64_t batch, int64_t term, const Index (&rows)[Lanes],
                                    const Index (&columns)[Lanes], Scalar (&sums)[Lanes]) {
        // Neighbouring entries mostly share their row, and reading it again would double the cache's work.
        const auto is_new = [&](int entry) CW_INLINE_LAMBDA { return entry == 0 || rows[entry] != rows[entry - 1]; };
        const auto lefts = read(problem.left, batch, term, rows, is_new);
        const auto rights = read(problem.right, batch, term, columns, [](int /*entry*/) CW_INLINE_LAMBDA { return true; });
        auto left = lefts[0];
        CW_UNROLL
        for (int entry = 0; entry < Lanes; ++entry) {
            if (is_new(entry)) left = lefts[entry];
            const auto first = bit_cast<Values>(left), second = bit_cast<Values>(rights[entry]);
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
        using Bits = Chunk;
    };
    using Values = typename Waiting<Types>::Values;
    using Bits = typename Waiting<Types>::Bits;

    template <class Wanted>
    static CW_DEVICE Vector<Bits, Lanes> read(const Dense& factor, int64_t batch, int64_t term, const Index (&rows)[Lanes], const Wanted& wanted) {
        using Unsigned = std::make_unsigned_t<Index>;
        Vector<Bits, Lanes> runs;
        Types::with_stored(factor.dtype, [&]<class T>(T) CW_INLINE_LAMBDA {
            const char* const top = pinned(reinterpret_cast<const char*>(element_of<T>(factor, batch, 0, term)));
            auto row_bytes = static_cast<Unsigned>(factor.row_stride * sizeof(T));
            if constexpr (Types::fixed) row_bytes = opaque(row_bytes); // or the products are widened to 64 bits
            CW_UNROLL
            for (int entry = 0; entry < Lanes; ++entry) {
                const char* const address = top + uint64_t{static_cast<Unsigned>(rows[entry])} * row_bytes;
                if constexpr (Types::fixed) {
                    runs[entry] = wanted(entry) ? load_constant<Bits>(address) : Bits{};
                } else {
                    runs[entry] = {convert<Scalar>(wanted(entry) ? load_constant<T>(address) : T{})};
                }
            }
        });
        return runs;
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
                const Scalar lower = sums[entry], upper = sums[half + entry];
                kept[entry] = is_upper ? upper : lower;
                kept[entry] += shuffle_xor<half>(is_upper ? lower : upper);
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
