#include "problems/block_sparse/pattern.hpp"

#include <algorithm>

namespace problems::block_sparse {
namespace {

using Rows = std::vector<std::vector<int64_t>>;

// Exactly `blocks`, every choice of which is equally likely; but with `full_every`, rows that far apart are full first.
Rows draw_rows(Random& random, int64_t rows, int64_t columns, int64_t blocks, int64_t full_every) {
    const int64_t full_rows =
        full_every == 0 || columns == 0 ? 0 : std::min((rows - 1) / full_every + 1, blocks / columns);
    int64_t wanted = blocks - full_rows * columns;
    int64_t left = (rows - full_rows) * columns;
    Rows drawn(rows);
    for (int64_t row = 0; row < rows; ++row) {
        const int64_t from_end = rows - 1 - row; // where a schedule in row order would meet them last
        const bool full = full_rows != 0 && from_end % full_every == 0 && from_end / full_every < full_rows;
        for (int64_t column = 0; column < columns; ++column) {
            if (!full && random.integer(1, left--) > wanted) continue;
            drawn[row].push_back(column);
            wanted -= full ? 0 : 1;
        }
    }
    return drawn;
}

// Just outside either end, or far outside: in 64 bits, where narrowing would bring it back in.
int64_t bad_index(Random& random, cw_dtype dtype, int64_t count) {
    return random.pick({int64_t{-1}, count, dtype == CW_I64 ? int64_t{1} << 32 : int64_t{INT32_MAX}});
}

Sizes batch_axes(const Sizes& sizes, int inner_axes) { return {sizes.begin(), sizes.end() - inner_axes}; }

} // namespace

Sizes joined(Sizes batch, const Sizes& inner) {
    batch.insert(batch.end(), inner.begin(), inner.end());
    if (batch.size() > CW_MAX_RANK) throw BadInput("the sizes " + to_text(batch) + " have more than 8 axes");
    return batch;
}

Sizes batch_of(Setup& setup, const std::string& name, int inner_axes, const Sizes& fallback) {
    if (const Array* file = setup.file(name)) {
        if (std::ssize(file->sizes()) >= inner_axes) return batch_axes(file->sizes(), inner_axes);
        throw BadInput("the file for " + name + " must have " + std::to_string(inner_axes) + " axes or more");
    }
    return setup.options.text(name + ".batch", "") == "none" ? Sizes{}
                                                             : setup.options.integers(name + ".batch", fallback);
}

Sizes broadcast(std::initializer_list<Sizes> shapes) {
    Sizes whole;
    for (const Sizes& shape : shapes) {
        if (shape.size() > whole.size()) whole.insert(whole.begin(), shape.size() - whole.size(), 1);
        for (size_t axis = 0; axis < shape.size(); ++axis) {
            int64_t& size = whole[whole.size() - shape.size() + axis];
            if (size == 1) size = shape[axis];
            if (shape[axis] != size && shape[axis] != 1) {
                throw BadInput("the batch axes " + to_text(shape) + " do not broadcast with " + to_text(whole));
            }
        }
    }
    return whole;
}

int64_t serving(const Sizes& sizes, const Sizes& whole, int64_t index) {
    int64_t own = 0;
    int64_t stride = 1;
    for (size_t outward = 1; outward <= std::min(sizes.size(), whole.size()); ++outward) {
        const int64_t size = sizes[sizes.size() - outward];
        own += index % whole[whole.size() - outward] % size * stride;
        index /= whole[whole.size() - outward];
        stride *= size;
    }
    return own;
}

std::pair<int64_t, int64_t> block_size(Setup& setup, const std::string& operand) {
    const Array* file = setup.file(operand);
    const bool has_sides = file != nullptr && file->sizes().size() >= 2;
    const Sizes sides =
        setup.options.integers("block", has_sides ? Sizes(file->sizes().end() - 2, file->sizes().end()) : Sizes{16});
    if (sides.empty() || sides.size() > 2 || std::ranges::min(sides) < 1 || std::ranges::max(sides) > 1 << 20) {
        throw BadInput("block is " + to_text(sides) + ": it must be a side, or height,width, of 1 to 2^20");
    }
    return {sides.front(), sides.back()};
}

int64_t blocks_along(Setup& setup, const std::string& key, int64_t side, int64_t fallback,
                     const std::vector<Setup::Axis>& axes) {
    const int64_t size = setup.size(key, fallback * side, axes);
    if (size % side == 0) return size / side;
    throw BadInput(key + " is " + std::to_string(size) + ": it must be a multiple of the block's side, " +
                   std::to_string(side));
}

int64_t rows_in_file(const Setup& setup, const std::string& offsets) {
    const Array* file = setup.file(offsets);
    return file != nullptr && !file->sizes().empty() ? std::max<int64_t>(file->sizes().back() - 1, 0) : 4;
}

PatternArrays make_pattern(Setup& setup, Random& random, const std::string& offsets, const std::string& indices,
                           int64_t rows, int64_t b_blocks, std::optional<int64_t> a_blocks) {
    Options& options = setup.options;
    const cw_dtype dtype = options.choice("index_dtype", {"i32", "i64"}) == "i32" ? CW_I32 : CW_I64;
    if (setup.file(offsets) != nullptr || setup.file(indices) != nullptr) {
        const auto from_file = [&](const std::string& name, int inner_axes) {
            const Array* file = setup.file(name);
            if (file == nullptr) throw BadInput(offsets + " and " + indices + " must both come from files, or neither");
            if (file->dtype() != CW_I32 && file->dtype() != CW_I64) throw BadInput(name + " must hold i32 or i64");
            (void)batch_of(setup, name, inner_axes, {});
            return *file;
        };
        PatternArrays arrays{from_file(offsets, 1), from_file(indices, a_blocks ? 2 : 1)};
        if (arrays.offsets.sizes().back() != rows + 1) {
            throw BadInput(offsets + " must hold " + std::to_string(rows + 1) + " offsets");
        }
        if (a_blocks && arrays.indices.sizes().back() != 2)
            throw BadInput("the last axis of " + indices + " must be 2");
        return arrays;
    }

    const double density = options.number("density", 0.5);
    if (!(density >= 0 && density <= 1)) throw BadInput("density must be 0 to 1");
    const int64_t blocks = std::llround(density * static_cast<double>(element_count({rows, b_blocks})));
    const int64_t full_every = setup.size("full_every", 0);
    const int64_t terms = blocks + setup.size("padding", 0);
    const bool scrambled = options.flag("scrambled");
    const int64_t bad_indices = setup.size("bad_indices", 0);
    const int64_t bad_offsets = setup.size("bad_offsets", 0);
    const Sizes batch = batch_of(setup, "pattern", 0, {});
    const int per_term = a_blocks ? 2 : 1;

    PatternArrays arrays{{dtype, joined(batch, {rows + 1})},
                         {dtype, joined(batch, a_blocks ? Sizes{terms, 2} : Sizes{terms})}};
    for (int64_t pattern = 0; pattern < element_count(batch) && !setup.shapes_only; ++pattern) {
        const int64_t first_offset = pattern * (rows + 1);
        const int64_t first_index = pattern * terms * per_term;
        int64_t row = 0;
        int64_t term = 0;
        for (const std::vector<int64_t>& columns : draw_rows(random, rows, b_blocks, blocks, full_every)) {
            for (const int64_t column : columns) {
                const int64_t place = first_index + term++ * per_term;
                if (a_blocks) arrays.indices.set_integer(place, random.integer(0, std::max<int64_t>(*a_blocks, 1) - 1));
                arrays.indices.set_integer(place + per_term - 1, scrambled ? random.integer(0, b_blocks - 1) : column);
            }
            arrays.offsets.set_integer(first_offset + ++row, term);
        }
        for (int64_t count = 0; count < bad_indices && blocks != 0; ++count) {
            const int64_t place = random.integer(0, blocks * per_term - 1);
            arrays.indices.set_integer(first_index + place,
                                       bad_index(random, dtype, a_blocks && place % 2 == 0 ? *a_blocks : b_blocks));
        }
        for (int64_t count = 0; count < bad_offsets; ++count) {
            arrays.offsets.set_integer(first_offset + random.integer(0, rows), bad_index(random, dtype, terms + 1));
        }
    }
    return arrays;
}

Pattern::Pattern(const Setup& setup, const Operand& offsets, const Operand& indices, int64_t b_blocks,
                 std::optional<int64_t> a_blocks) {
    const Sizes offsets_batch = batch_axes(offsets.values().sizes(), 1);
    const Sizes indices_batch = batch_axes(indices.values().sizes(), a_blocks ? 2 : 1);
    batch_ = broadcast({offsets_batch, indices_batch});
    row_count_ = offsets.values().sizes().back() - 1;
    terms_ = indices.values().sizes()[indices_batch.size()];
    if (setup.shapes_only) return;
    rows_.resize(element_count(batch_) * row_count_);
    for (int64_t line = 0; line < std::ssize(rows_) && terms_ != 0; ++line) {
        const int64_t place = serving(offsets_batch, batch_, line / row_count_) * (row_count_ + 1) + line % row_count_;
        const int64_t first = serving(indices_batch, batch_, line / row_count_) * terms_;
        const int64_t begin = offsets.values().integer_at(place);
        const int64_t end = offsets.values().integer_at(place + 1);
        Row& row = rows_[line];
        row.bad = begin < 0 || end < begin || end > terms_ ? 1 : 0;
        for (int64_t index = std::max<int64_t>(begin, 0); index < std::min(end, terms_); ++index) {
            const Term term = a_blocks ? Term{indices.values().integer_at(2 * (first + index)),
                                              indices.values().integer_at(2 * (first + index) + 1)}
                                       : Term{index, indices.values().integer_at(first + index)};
            if (term.a < 0 || term.a >= a_blocks.value_or(terms_) || term.b < 0 || term.b >= b_blocks) {
                ++row.bad;
            } else {
                row.terms.push_back(term);
            }
        }
    }
}

int64_t Pattern::bad() const {
    int64_t bad = 0;
    for (const Row& row : rows_) bad += row.bad;
    return bad;
}

Array starting_count() {
    Array count(CW_I64, {1});
    count.set_integer(0, 5);
    return count;
}

} // namespace problems::block_sparse
