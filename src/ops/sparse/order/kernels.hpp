#pragma once

#include "ops/sparse/bad_data.hpp"
#include "ops/sparse/order/order.hpp"
#include "tile/wave.hpp"

namespace cw::sparse {

// splitmix64's finaliser, less its first and last shifts.
CW_HOST_DEVICE uint64_t scrambled(uint64_t bits) {
    bits *= 0xBF58476D1CE4E5B9U;
    return (bits ^ bits >> 32) * 0x94D049BB133111EBU;
}

// 31 bits, which either type of index holds.
CW_DEVICE int64_t fingerprint_part(int64_t sum, int part) {
    return static_cast<int64_t>(static_cast<uint64_t>(sum) >> (2 + 31 * part) & INT32_MAX);
}

// Adds up a hash of each index and its place, and counts the bad data on the way.
struct Fingerprint : ItemKernel {
    static constexpr int per_thread = 8;
    static constexpr int64_t span = per_thread * threads;
    struct Params {
        Matrix a;
        uint64_t seed; // of all else that the order depends on
        int64_t* sum;
    };
    struct SharedStorage {
        uint64_t sums[threads / 32];
    };

    static CW_HOST_DEVICE int64_t row_items(const Matrix& a) { return a.compressed ? a.row_count + 1 : a.entries; }

    static CW_DEVICE void run(const Params& params, SharedStorage& shared, int64_t block) {
        const Matrix& a = params.a;
        const int64_t first = block * span + thread_index();
        bool suspect = false;
        uint64_t sum = add(a.columns, first, a.entries, params.seed, a.column_count, suspect);
        if (block * span < row_items(a)) {
            sum += add(a.rows, first, row_items(a), ~params.seed, a.row_count, suspect);
            suspect |= a.compressed;
        }
        if (suspect && a.bad_count != nullptr) count_bad(a, first);
        sum = lane_sum<32>(sum);
        if (thread_index() % 32 == 0) shared.sums[thread_index() / 32] = sum;
        shared_sync();
        if (thread_index() != 0) return;
        for (int part = 1; part < threads / 32; ++part) sum += shared.sums[part];
        atomic_add(params.sum, static_cast<int64_t>(sum));
    }

  private:
    static CW_DEVICE uint64_t add(const Indices& array, int64_t first, int64_t count, uint64_t seed, int64_t size,
                                  bool& suspect) {
        int64_t indices[per_thread];
        with_indices(array, 0, [&](auto all) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int step = 0; step < per_thread; ++step)
                indices[step] = first + step * threads < count ? all.read_once(first + step * threads) : 0;
        });
        uint64_t sum = 0;
        CW_UNROLL
        for (int step = 0; step < per_thread; ++step) {
            sum += scrambled((seed + first + step * threads) * 0x9E3779B97F4A7C15U ^ indices[step]);
            suspect |= !in_range(indices[step], size);
        }
        return sum;
    }

    static CW_DEVICE void count_bad(const Matrix& a, int64_t first) {
        int bad = 0;
        CW_NO_UNROLL
        for (int64_t item = first; item < first + span; item += threads) {
            if (a.compressed && item < a.row_count) bad += int{has_bad_offsets(a, 0, item)};
            if (item >= a.entries) continue;
            bad += int{a.compressed ? is_bad_in_order(a, 0, item) && item < a.rows.at(a.row_count)
                                    : has_bad_coordinates(a, 0, item)};
        }
        add_to_counter(a.bad_count, bad);
    }
};

struct WriteOrder : ItemKernel {
    struct Params {
        Matrix sorted;
        Indices positions;
        const int64_t* fingerprint;
        OrderParts order;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const int64_t entry = item_of(block);
        if (entry < OrderParts::fingerprint_parts)
            params.order.fingerprint.set(entry, fingerprint_part(*params.fingerprint, static_cast<int>(entry)));
        if (entry >= params.sorted.entries) return;
        params.order.columns.set(entry, params.sorted.columns.at(entry));
        params.order.positions.set(entry, params.positions.at(entry));
    }
};

// Where COO's padding begins depends on its values, so the order includes those entries. They get a bad column here.
struct GatherValues : ItemKernel {
    static constexpr int per_thread = 4;
    struct Params {
        Matrix a;
        OrderParts order;
        const int64_t* fingerprint;
        Matrix ordered;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const auto& [a, order, fingerprint, ordered] = params;
        const bool is_stale = order.fingerprint.at(0) != fingerprint_part(*fingerprint, 0) ||
                              order.fingerprint.at(1) != fingerprint_part(*fingerprint, 1);
        if (is_stale && item_of(block) == 0) add_to_counter(a.bad_count, 1);
        const int64_t first = block * per_thread * threads + thread_index();
        const auto entry_at = [&](int step) CW_INLINE_LAMBDA { return smaller(first + step * threads, a.entries - 1); };
        int64_t positions[per_thread];
        with_indices(order.positions, 0, [&](auto all) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (int step = 0; step < per_thread; ++step) positions[step] = all.read_once(entry_at(step));
        });
        with_bits_type(a.values.bytes, [&]<class Bits>(Bits) CW_INLINE_LAMBDA {
            const auto not_a_number = bit_cast<Bits>(all_ones<sizeof(Bits)>());
            Bits values[per_thread];
            CW_UNROLL
            for (int step = 0; step < per_thread; ++step)
                values[step] = is_stale || !in_range(positions[step], a.entries)
                                   ? not_a_number
                                   : view_of<Bits>(a.values)[positions[step]];
            CW_UNROLL
            for (int step = 0; step < per_thread; ++step) {
                if (first + step * threads < a.entries)
                    store(view_of<Bits, true>(ordered.values).address(entry_at(step)), values[step]);
            }
        });
        CW_UNROLL
        for (int step = 0; step < per_thread && a.padded; ++step) {
            if (first + step * threads < a.entries)
                ordered.columns.set(entry_at(step),
                                    positions[step] < end_of(a) ? order.columns.at(entry_at(step)) : -1);
        }
    }

  private:
    template <int Bytes>
    static CW_DEVICE Vector<uint16_t, Bytes / 2> all_ones() {
        Vector<uint16_t, Bytes / 2> halves;
        CW_UNROLL
        for (uint16_t& half : halves.values) half = UINT16_MAX;
        return halves;
    }
};

} // namespace cw::sparse
