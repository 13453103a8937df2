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

// A pattern as the keys describe it, before it is generated.
struct Recipe {
    int64_t row_count;
    int64_t column_count;
    int64_t entries;                          // as expected, where they are drawn
    int64_t longest_row;                      // roughly
    std::function<Pattern(Random&)> generate; // in row order
};

// `rows` and `columns` are the defaults of the keys m and k.
Recipe recipe_from(Options& options, int64_t rows, int64_t columns);

// Each place has an entry with the probability `density`.
Recipe scattered_recipe(int64_t rows, int64_t columns, double density);

// A problem that is only explained has its patterns generated up to so many items, and their recipes' sizes beyond.
constexpr double most_generated_to_explain = 0x1p16;

// Throws BadInput, before anything is allocated, if so many items cannot fit in the host's memory.
void require_room(double count, double bytes_each, const char* what);
// The same for an operand, which takes no memory in a problem that is only explained.
inline void require_room(const Setup& setup, double count, double bytes_each, const char* what) {
    if (!setup.shapes_only) require_room(count, bytes_each, what);
}

} // namespace problems::sparse
