#include "problems/sparse/sparse_input.hpp"

#include <algorithm>
#include <numeric>

namespace problems::sparse {
namespace {

struct Loaded {
    Pattern pattern;
    Array values;
};

// A coordinate file, or the nonzeros of a dense one. Neither is an operand as it stands, so they leave the setup.
std::optional<Loaded> take_file(Setup& setup, const std::string& name) {
    Loaded loaded;
    if (const Array* shape = setup.file(name + ".shape")) {
        loaded = {{shape->integer_at(0), shape->integer_at(1)}, setup.files.at(name + ".values")};
        const Array& rows = setup.files.at(name + ".rows");
        const Array& columns = setup.files.at(name + ".columns");
        for (int64_t entry = 0; entry < rows.count(); ++entry)
            loaded.pattern.add(rows.integer_at(entry), columns.integer_at(entry));
    } else if (const Array* dense = setup.file(name)) {
        if (dense->sizes().size() != 2)
            throw BadInput("the file for " + name + " has sizes " + to_text(dense->sizes()) + ": it must be a matrix");
        Pattern& pattern = loaded.pattern = {dense->sizes()[0], dense->sizes()[1]};
        for (int64_t index = 0; index < dense->count(); ++index) {
            if (dense->complex_at(index) != 0.0)
                pattern.add(index / pattern.column_count, index % pattern.column_count);
        }
        loaded.values = Array(is_complex(dense->dtype()) ? CW_C128 : CW_F64, {pattern.entries()});
        for (int64_t entry = 0; entry < pattern.entries(); ++entry) {
            loaded.values.set_complex(
                entry, dense->complex_at(pattern.rows[entry] * pattern.column_count + pattern.columns[entry]));
        }
    } else {
        return std::nullopt;
    }
    for (const char* part : {"", ".shape", ".rows", ".columns", ".values"}) setup.files.erase(name + part);
    return loaded;
}

void reorder(Pattern& pattern, Array* values, const std::vector<int64_t>& order) {
    const Pattern before = pattern;
    const Array values_before = values != nullptr ? *values : Array();
    for (int64_t entry = 0; entry < pattern.entries(); ++entry) {
        pattern.rows[entry] = before.rows[order[entry]];
        pattern.columns[entry] = before.columns[order[entry]];
        if (values != nullptr) values->set_complex(entry, values_before.complex_at(order[entry]));
    }
}

void arrange(Pattern& pattern, Array* values, bool by_rows, bool shuffled, Random& random) {
    if (!shuffled && (!by_rows || std::ranges::is_sorted(pattern.rows))) return;
    std::vector<int64_t> order(pattern.entries());
    std::iota(order.begin(), order.end(), 0);
    for (int64_t last = pattern.entries() - 1; shuffled && last > 0; --last)
        std::swap(order[last], order[random.integer(0, last)]);
    if (by_rows) {
        const std::vector<int64_t> ranks = order; // which decide the order within a row
        std::ranges::sort(order, {}, [&](int64_t entry) { return std::pair(pattern.rows[entry], ranks[entry]); });
    }
    reorder(pattern, values, order);
}

// Rows are spoiled only where that breaks no order.
void spoil_indices(Pattern& pattern, int64_t count, bool rows_too, cw_dtype index_type, Random& random) {
    const int64_t far = index_type == CW_I64 ? int64_t{1} << 32 : INT32_MAX;
    for (; count > 0 && pattern.entries() > 0; --count) {
        const bool row = rows_too && random.chance(0.5);
        const int64_t size = row ? pattern.row_count : pattern.column_count;
        (row ? pattern.rows : pattern.columns)[random.integer(0, pattern.entries() - 1)] =
            random.pick<int64_t>({-1, size, std::max(far, size), -far});
    }
}

void write_indices(Array& array, int64_t first, const std::vector<int64_t>& indices, int64_t length, int64_t padding) {
    for (int64_t entry = 0; entry < length; ++entry) {
        const int64_t index = entry < std::ssize(indices) ? indices[entry] : padding;
        if (array.dtype() == CW_I64) {
            reinterpret_cast<int64_t*>(array.bytes())[first + entry] = index;
        } else if (index <= INT32_MAX) {
            reinterpret_cast<int32_t*>(array.bytes())[first + entry] = static_cast<int32_t>(index);
        } else {
            throw BadInput("the index " + std::to_string(index) + " needs index=i64");
        }
    }
}

std::vector<int64_t> offsets_of(const Pattern& pattern) {
    require_room(static_cast<double>(pattern.row_count), 32, "rows");
    std::vector<int64_t> offsets(pattern.row_count + 1);
    for (const int64_t row : pattern.rows) ++offsets[row + 1];
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    return offsets;
}

int64_t longest_row_of(const Pattern& pattern) {
    std::vector<int64_t> lengths = offsets_of(pattern);
    std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
    return std::ranges::max(lengths);
}

cw_dtype index_type_from(Options& options, const std::string& key, const char* fallback) {
    return options.choice(key, {fallback, std::string("i32") == fallback ? "i64" : "i32"}) == "i64" ? CW_I64 : CW_I32;
}

} // namespace

cw_dtype type_of_files(const Setup& setup, const std::vector<std::string>& operands) {
    bool any = false;
    bool narrow = false;
    bool complex = false;
    for (const std::string& name : operands) {
        const Array* file = setup.file(name) != nullptr ? setup.file(name) : setup.file(name + ".values");
        if (file == nullptr) continue;
        any = true;
        narrow = narrow || (is_floating(file->dtype()) && file->dtype() != CW_F64 && file->dtype() != CW_C128);
        complex = complex || is_complex(file->dtype());
    }
    if (complex) return narrow ? CW_C64 : CW_C128;
    return narrow || !any ? CW_F32 : CW_F64;
}

cw_sparse_format format_from(Options& options, const std::string& key) {
    return options.choice(key, {"csr", "coo"}) == "csr" ? CW_SPARSE_CSR : CW_SPARSE_COO;
}

cw_tensor order_view(const cw_sparse_matrix& a, bool transposed, cw_dtype dtype, void* data) {
    cw_tensor order{};
    order.data = data;
    order.dtype = dtype;
    order.rank = 1;
    order.sizes[0] = 2 * a.values.sizes[a.values.rank - 1] + (transposed ? a.column_count : a.row_count) + 3;
    order.strides[0] = 1;
    return order;
}

Array starting_count() {
    Array count(CW_I64, {1});
    count.set_integer(0, counted_before);
    return count;
}

cw_sparse_matrix SparseInput::add_matrix(Setup& setup, cw_dtype dtype, int64_t rows, int64_t columns, int64_t batches,
                                         const std::string& name, Role values_role) {
    Options& options = setup.options;
    cw_sparse_matrix a{};
    a.format = format_from(options, "format");
    const bool compressed = a.format == CW_SPARSE_CSR;
    a.sorted = compressed || options.flag("sorted", true) ? 1 : 0;
    const cw_dtype column_type = index_type_from(options, "index", "i32");
    const cw_dtype row_type = index_type_from(options, "row_index", cw_dtype_name(column_type));
    const std::string batched = batches > 1 ? options.choice("batched", {"all", "values", "none"}) : "none";
    const bool pads_with_zeros = options.choice("pad_with", {"zeros", "out_of_range"}) == "zeros";

    std::optional<Loaded> file = take_file(setup, name);
    if (file && batched != "none") throw BadInput("a file holds one matrix: say batched=none");
    const bool shuffled = options.flag("shuffle", a.sorted == 0 && !file);
    const bool hinted = a.sorted != 0 && options.flag("hint");
    const int64_t bad = setup.size("bad", 0);
    const int64_t pattern_count = batched == "all" ? batches : 1;
    const Recipe recipe = file ? Recipe{} : recipe_from(options, rows, columns);
    const double items =
        static_cast<double>(pattern_count) * static_cast<double>(recipe.entries + recipe.row_count + 1);
    int64_t entries = 0;
    if (setup.shapes_only && items > most_generated_to_explain) {
        patterns_.push_back({recipe.row_count, recipe.column_count});
        entries = recipe.entries;
        a.longest_row = hinted ? recipe.longest_row : 0;
    } else {
        for (int64_t batch = 0; batch < pattern_count; ++batch) {
            Pattern& made = patterns_.emplace_back(file ? std::move(file->pattern) : recipe.generate(random()));
            arrange(made, file ? &file->values : nullptr, a.sorted != 0, shuffled, random());
            if (hinted) a.longest_row = std::max(a.longest_row, longest_row_of(made));
            spoil_indices(made, bad, a.sorted == 0, column_type == row_type ? row_type : CW_I32, random());
            entries = std::max(entries, made.entries());
        }
    }
    const int64_t padding = setup.size("padding", 0);
    require_room(setup, static_cast<double>(padding), 32, "entries of padding");
    entries += padding;
    a.row_count = pattern().row_count;
    a.column_count = pattern().column_count;
    if (compressed) require_room(setup, static_cast<double>(a.row_count), 32, "rows");

    const auto sizes = [&](int64_t length, bool has_batches) {
        return has_batches ? Sizes{batches, length} : Sizes{length};
    };
    const int64_t row_length = compressed ? a.row_count + 1 : entries;
    Array row_array(row_type, sizes(row_length, batched == "all"));
    Array column_array(column_type, sizes(entries, batched == "all"));
    for (int64_t batch = 0; batch < std::ssize(patterns_) && !setup.shapes_only; ++batch) {
        const Pattern& made = pattern(batch);
        const int64_t row_padding = pads_with_zeros ? 0 : a.row_count;
        if (compressed) {
            write_indices(row_array, batch * row_length, offsets_of(made), row_length, 0);
        } else {
            write_indices(row_array, batch * row_length, made.rows, row_length, row_padding);
        }
        write_indices(column_array, batch * entries, made.columns, entries, pads_with_zeros ? 0 : a.column_count);
    }

    // Where only the indices mark the padding, its values are NaN, which shows if they are used. A counter would
    // take those of COO for bad entries.
    const bool counts = options.flag("bad_count");
    Array value_array = values(setup, name + "_values", dtype, sizes(entries, batched != "none"));
    if (file) {
        const Array converted = file->values.converted(dtype);
        std::copy_n(converted.bytes(), converted.byte_count(), value_array.bytes());
    }
    for (int64_t batch = 0; batch < (batched != "none" ? batches : 1) && !setup.shapes_only; ++batch) {
        for (int64_t entry = pattern(batch).entries(); entry < entries; ++entry) {
            value_array.set(batch * entries + entry, (pads_with_zeros || counts) && !compressed ? 0 : NAN);
        }
    }

    values_ = &add(setup, name + "_values", values_role, std::move(value_array));
    a.values = values_->tensor();
    a.rows = add(setup, name + "_rows", Role::input, std::move(row_array)).tensor();
    a.columns = add(setup, name + "_columns", Role::input, std::move(column_array)).tensor();
    if (counts) bad_count_ = &add(setup, "bad_count", Role::updated, starting_count());
    return a;
}

void SparseInput::expect_bad_count(bool is_read) {
    if (bad_count_ == nullptr) return;
    const Sizes& sizes = values_->values().sizes();
    int64_t count = counted_before;
    for (int64_t batch = 0; is_read && batch < (sizes.size() == 2 ? sizes[0] : 1); ++batch) {
        const Pattern& stored = pattern(batch);
        for (int64_t entry = 0; entry < stored.entries(); ++entry) {
            const bool is_padding = stored.rows[entry] == stored.row_count &&
                                    stored.columns[entry] == stored.column_count &&
                                    (values_->role() != Role::input || value(entry, batch) == 0.0);
            if (!in_range(entry, batch) && !is_padding) ++count;
        }
    }
    bad_count_->expect(0, static_cast<double>(count));
}

std::complex<double> SparseInput::value(int64_t entry, int64_t batch) const {
    const Sizes& sizes = values_->values().sizes();
    return values_->values().complex_at(sizes.size() == 2 ? batch * sizes[1] + entry : entry);
}

bool SparseInput::in_range(int64_t entry, int64_t batch) const {
    const Pattern& stored = pattern(batch);
    return stored.rows[entry] >= 0 && stored.rows[entry] < stored.row_count && stored.columns[entry] >= 0 &&
           stored.columns[entry] < stored.column_count;
}

} // namespace problems::sparse
