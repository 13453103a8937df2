// The small steps of a Preparation.
#pragma once

#include "ops/sparse/entry_rows.hpp"

namespace cw::sparse {

// Raises each batch's end, which starts at 0, to just past its last entry that is not padding. A binary search would
// not do: zeros at (0, 0) may also stand before the first row that has other entries. Any row out of range passes
// for padding here, so the bad entries among those are counted.
struct FindEnd : ItemKernel {
    static constexpr int64_t span = 128 * threads;
    struct Params {
        Matrix a;
        int64_t* ends;
    };

    static CW_DEVICE bool is_padding(const Matrix& a, int64_t batch, int64_t entry) {
        const int64_t row = a.rows.at(entry, batch);
        if (row != 0 || a.columns.at(entry, batch) != 0) return !in_range(row, a.row_count);
        return holds_zero(a, batch, entry);
    }

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Matrix& a = params.a;
        const int64_t batch = block % a.batches;
        const int64_t last = a.entries - 1 - block / a.batches * span;
        if (!is_padding(a, batch, a.entries - 1)) {
            if (last == a.entries - 1 && thread_index() == 0) params.ends[batch] = a.entries;
            return;
        }
        int bad = 0;
        for (int64_t entry = last - thread_index(); entry > larger<int64_t>(last - span, -1); entry -= threads) {
            if (!is_padding(a, batch, entry)) {
                if (is_padding(a, batch, entry + 1)) atomic_max(params.ends + batch, entry + 1);
                break;
            }
            bad += int{a.bad_count != nullptr && has_bad_coordinates(a, batch, entry)};
        }
        add_to_counter(a.bad_count, bad);
    }
};

// The row of each of CSR's entries: -1 before the first offset, and the row count from the last one on.
struct ExpandOffsets : ItemKernel {
    using SharedStorage = EntryRows<int64_t, threads, 8>;
    static constexpr int64_t span = SharedStorage::span;
    struct Params {
        Matrix a;
        Indices rows;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& rows, int64_t block) {
        const Matrix& a = params.a;
        const int64_t batch = block % a.batches;
        const int64_t begin = block / a.batches * span;
        rows.find(a, batch, begin);
        SharedStorage::count_bad_offsets(a, batch, begin);
        int bad = 0;
        for (int place = thread_index(); place < smaller(span, a.entries - begin); place += threads) {
            params.rows.set(batch * a.entries + begin + place, rows[place]);
            bad += int{a.bad_count != nullptr && in_range(rows[place], a.row_count) &&
                       !in_range(a.columns.at(begin + place, batch), a.column_count)};
        }
        add_to_counter(a.bad_count, bad);
    }
};

// The keys of one sort. Positions run through all batches. A row's key holds its batch, and is the batch's largest for
// an entry that is dropped, so each batch keeps its length and ends with those.
struct MakeKeys : ItemKernel {
    struct Params {
        Matrix a;
        Indices keys;
        Indices positions;
        bool by_columns;
        bool is_first_sort;
        bool drops_bad_columns;
        bool needs_ascending_columns;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const Matrix& a = params.a;
        const int64_t item = item_of(block);
        if (item >= a.batches * a.entries) return;
        if (params.is_first_sort) params.positions.set(item, item);
        const int64_t position = params.is_first_sort ? item : params.positions.at(item);
        const int64_t batch = a.batches > 1 ? position / a.entries : 0;
        const int64_t entry = position - batch * a.entries;
        if (params.is_first_sort && a.bad_count != nullptr) {
            const bool misplaced =
                params.needs_ascending_columns && entry < end_of(a, batch) && descends_at(a.columns, batch, entry);
            add_to_counter(a.bad_count, int{misplaced || has_bad_coordinates(a, batch, entry)});
        }

        if (params.by_columns) {
            const int64_t column = a.columns.at(entry, batch);
            return params.keys.set(item, in_range(column, a.column_count) ? column : a.column_count);
        }
        const int64_t row = a.rows.at(entry, batch);
        const bool kept = entry < end_of(a, batch) && in_range(row, a.row_count) &&
                          (!params.drops_bad_columns || in_range(a.columns.at(entry, batch), a.column_count));
        params.keys.set(item, batch * (a.row_count + 1) + (kept ? row : a.row_count));
    }
};

// Completes `sorted`, whose rows hold the sorted keys.
struct GatherEntries : ItemKernel {
    struct Params {
        Matrix a;
        Matrix sorted;
        Indices positions;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const auto& [a, sorted, positions] = params;
        const int64_t item = item_of(block);
        if (item >= a.batches * a.entries) return;
        const int64_t batch = a.batches > 1 ? item / a.entries : 0;
        const int64_t entry = positions.at(item) - batch * a.entries;
        const int64_t column = a.columns.at(entry, batch);
        copy_value(sorted.values, item, a.values, entry, batch);
        sorted.columns.set(item, in_range(column, a.column_count) ? column : a.column_count);
        if (batch > 0) sorted.rows.set(item, sorted.rows.at(item) - batch * (a.row_count + 1));
    }
};

// Where a row of COO in row order begins.
CW_DEVICE int64_t find_row(const Matrix& a, int64_t row) {
    return first_failing(0, end_of(a), [&](int64_t entry) CW_INLINE_LAMBDA { return a.rows.at(entry) < row; });
}

struct WriteOffsets : ItemKernel {
    struct Params {
        Matrix a;
        const int64_t* first;
        Indices offsets;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        count_if_bad_in_order(params.a, item_of(block));
        const int64_t row = item_of(block);
        if (row > params.a.row_count) return;
        params.offsets.set(row, find_row(params.a, row) - (params.first != nullptr ? *params.first : 0));
    }
};

template <class T>
struct ScaleDense : ItemKernel {
    static constexpr int per_thread = 4;
    struct Params {
        Dense dense; // with the columns as its fastest axis
        SumOf<T> factor;
    };

    static CW_DEVICE void run(const Params& params, SharedStorage& /*shared*/, int64_t block) {
        const auto& [dense, factor] = params;
        CW_NO_UNROLL
        for (int step = 0; step < per_thread; ++step) {
            const int64_t item = item_of(block * per_thread + step);
            if (item >= dense.batches * dense.rows * dense.columns) return;
            const int64_t line = item / dense.columns;
            const int64_t batch = dense.batches > 1 ? line / dense.rows : 0;
            T* element = element_of<T>(dense, batch, line - batch * dense.rows, item - line * dense.columns);
            *element = factor == SumOf<T>{} ? T{} : convert<T>(factor * convert<SumOf<T>>(*element));
        }
    }
};

} // namespace cw::sparse
