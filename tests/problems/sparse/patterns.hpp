// Where a generated matrix has its entries. docs/sparse.md lists the keys.
#pragma once

#include "problems/problem.hpp"

namespace problems::sparse {

struct Pattern {
    int64_t row_count = 0;
    int64_t column_count = 0;
    std::vector<int64_t> rows;
    std::vector<int64_t> columns;

    [[nodiscard]] int64_t entries() const { return std::ssize(rows); }
    void add(int64_t row, int64_t column) {
        rows.push_back(row);
        columns.push_back(column);
    }
};

// In row order. `rows` and `columns` are the defaults of the keys m and k.
Pattern generate_pattern(Options& options, Random& random, int64_t rows, int64_t columns);

// Each place has an entry with the probability `density`.
Pattern scattered_pattern(int64_t rows, int64_t columns, double density, Random& random);

// Throws BadInput, before anything is allocated, if so many items cannot fit in the host's memory.
void require_room(double count, double bytes_each, const char* what);

} // namespace problems::sparse
