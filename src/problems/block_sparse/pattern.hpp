// The index arrays of block-sparse problems, and batch axes that broadcast.
#pragma once

#include "problems/problem.hpp"

namespace problems::block_sparse {

Sizes joined(Sizes batch, const Sizes& inner);
// The batch axes of an operand: its file's, else the key NAME.batch, which may be `none`, else the fallback.
Sizes batch_of(Setup& setup, const std::string& name, int inner_axes, const Sizes& fallback);
Sizes broadcast(std::initializer_list<Sizes> shapes);
// Which element of an array of `sizes` serves element `index` of one of `whole`.
int64_t serving(const Sizes& sizes, const Sizes& whole, int64_t index);

// The key `block`, as one side or as height,width; else the last two axes of the operand's file.
std::pair<int64_t, int64_t> block_size(Setup& setup, const std::string& operand);
// How many blocks of `side` the key's size holds.
int64_t blocks_along(Setup& setup, const std::string& key, int64_t side, int64_t fallback,
                     const std::vector<Setup::Axis>& axes = {});

// One less than the offsets in the operand's file, else 4.
int64_t rows_in_file(const Setup& setup, const std::string& offsets);

struct PatternArrays {
    Array offsets;
    Array indices;
};

// From the files of these names, else as the keys say. With `a_blocks`, the indices are pairs.
PatternArrays make_pattern(Setup& setup, Random& random, const std::string& offsets, const std::string& indices,
                           int64_t rows, int64_t b_blocks, std::optional<int64_t> a_blocks = {});

// What the arrays mean, bad indices included.
class Pattern {
  public:
    struct Term {
        int64_t a;
        int64_t b;
    };
    struct Row {
        std::vector<Term> terms;
        int64_t bad = 0;
    };

    Pattern(const Setup& setup, const Operand& offsets, const Operand& indices, int64_t b_blocks,
            std::optional<int64_t> a_blocks = {});

    [[nodiscard]] const Sizes& batch() const { return batch_; }
    [[nodiscard]] int64_t terms() const { return terms_; }
    // `pattern` counts through batch().
    [[nodiscard]] const Row& row(int64_t pattern, int64_t row) const { return rows_[pattern * row_count_ + row]; }
    [[nodiscard]] int64_t bad() const;

  private:
    Sizes batch_;
    int64_t row_count_;
    int64_t terms_;
    std::vector<Row> rows_;
};

// A counter that starts above 0, since calls add to it.
Array starting_count();

} // namespace problems::block_sparse
