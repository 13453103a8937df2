// sparse_to_dense, sparse_from_dense and sparse_convert. docs/sparse.md lists the keys.
#include <algorithm>
#include <cstring>

#include "problems/sparse/sparse_input.hpp"

namespace problems::sparse {
namespace {

class ToDense : public SparseInput {
  public:
    explicit ToDense(Setup& setup) : SparseInput(setup), args_(crosswave::make_args<cw_sparse_to_dense_args>()) {
        const cw_dtype dtype = setup.options.dtype("dtype", type_of_files(setup, {"a"}));
        args_.a = add_matrix(setup, dtype, 1000, 1000);
        require_room(setup, static_cast<double>(args_.a.row_count) * static_cast<double>(args_.a.column_count),
                     3.0 * static_cast<double>(cw_dtype_size(dtype)), "dense elements");
        dense_ = &output(setup, "dense", dtype, {args_.a.row_count, args_.a.column_count});
        args_.dense = dense_->tensor();
        args_.trusted = setup.options.flag("trusted") ? 1 : 0;
        args_.bad_count = counter();
        bind(args_);
    }

  private:
    struct Sum {
        std::complex<double> value = 0;
        double magnitude = 0;
        double terms = 0;
    };

    void reference() override {
        expect_bad_count(dense_->values().count() > 0);
        const Pattern& stored = pattern();
        const int64_t width = stored.column_count;
        const std::vector<int64_t> rows = sample(stored.row_count, 500 * static_cast<double>(width));
        std::vector<int64_t> places(stored.row_count, -1);
        for (int64_t place = 0; place < std::ssize(rows); ++place) places[rows[place]] = place;
        std::vector<Sum> sums(rows.size() * width);
        for (int64_t entry = 0; entry < stored.entries(); ++entry) {
            if (!in_range(entry) || places[stored.rows[entry]] < 0) continue;
            Sum& sum = sums[places[stored.rows[entry]] * width + stored.columns[entry]];
            sum = {sum.value + value(entry), sum.magnitude + std::abs(value(entry)), sum.terms + 1};
        }
        const double rounding = args_.dense.dtype == CW_F64 || args_.dense.dtype == CW_C128 ? 0x1p-52 : 0x1p-24;
        for (int64_t place = 0; place < std::ssize(sums); ++place) {
            const Sum& sum = sums[place];
            dense_->expect(rows[place / width] * width + place % width, sum.value,
                           sum.terms > 1 ? rounding * sum.terms * sum.magnitude : 0);
        }
    }

    cw_sparse_to_dense_args args_;
    Operand* dense_;
};

// The base of problems that write a sparse matrix: the operands b_values, b_rows, b_columns and count.
template <class Base>
class SparseOutput : public Base {
  protected:
    using Base::Base;

    template <class Args>
    void add_result(Setup& setup, Args& args, cw_sparse_format format, cw_dtype dtype, const Sizes& shape,
                    int64_t entries) {
        Options& options = setup.options;
        const cw_dtype index_type = options.dtype("out_index", CW_I32);
        require_room(setup,
                     static_cast<double>(entries) + (format == CW_SPARSE_CSR ? static_cast<double>(shape[0]) : 0), 32,
                     "indices");
        b_ = {format, 0, shape[0], shape[1]};
        out_of_range_ = options.choice("out_pad_with", {"zeros", "out_of_range"}) != "zeros";
        b_.values = this->output(setup, "b_values", dtype, {entries}).tensor();
        b_.rows =
            this->output(setup, "b_rows", index_type, {format == CW_SPARSE_CSR ? shape[0] + 1 : entries}).tensor();
        b_.columns = this->output(setup, "b_columns", index_type, {entries}).tensor();
        args.b = b_;
        args.padding = out_of_range_ ? CW_SPARSE_PAD_OUT_OF_RANGE : CW_SPARSE_PAD_WITH_ZEROS;
        if (options.flag("count", true)) count_ = &this->output(setup, "count", CW_I64, {1});
        args.count = tensor_of(count_);
    }

    // `listed` is in row order, and may have more entries than there is room for.
    void expect_result(const Pattern& listed, const std::function<std::complex<double>(int64_t entry)>& value_of) {
        const bool compressed = b_.format == CW_SPARSE_CSR;
        const bool marks_padding = out_of_range_ && !compressed;
        const int64_t capacity = b_.values.sizes[0];
        const auto number = [](int64_t index) { return static_cast<double>(index); };
        Operand& values = this->operand("b_values");
        Operand& rows = this->operand("b_rows");
        Operand& columns = this->operand("b_columns");
        for (const int64_t entry : this->sample(capacity, 1000)) {
            const bool real = entry < listed.entries();
            values.expect(entry, real ? value_of(entry) : 0);
            columns.expect(entry, number(real ? listed.columns[entry] : marks_padding ? b_.column_count : 0));
            if (!compressed) rows.expect(entry, number(real ? listed.rows[entry] : marks_padding ? b_.row_count : 0));
        }
        for (const int64_t row : this->sample(compressed ? b_.row_count + 1 : 0, 1000)) {
            rows.expect(row,
                        number(std::min(capacity, std::ranges::lower_bound(listed.rows, row) - listed.rows.begin())));
        }
        if (count_ != nullptr) count_->expect(0, number(listed.entries()));
    }

    // Of so many entries, those that do not fit while no count shows it.
    [[nodiscard]] int64_t lost_unseen(int64_t entries) const {
        return count_ != nullptr ? 0 : std::max<int64_t>(entries - b_.values.sizes[0], 0);
    }

  private:
    cw_sparse_matrix b_{};
    bool out_of_range_ = false;
    Operand* count_ = nullptr;
};

class FromDense : public SparseOutput<Problem> {
  public:
    explicit FromDense(Setup& setup) : SparseOutput(setup) {
        Options& options = setup.options;
        const cw_dtype dtype = options.dtype("dtype", type_of_files(setup, {"dense"}));
        const Sizes shape = {setup.size("m", 1000, {{"dense", 0}}), setup.size("k", 1000, {{"dense", 1}})};
        const bool from_file = setup.file("dense") != nullptr;
        const Recipe recipe =
            from_file ? Recipe{} : scattered_recipe(shape[0], shape[1], options.number("density", 0.05));
        const bool outlined = setup.shapes_only && !from_file &&
                              static_cast<double>(element_count(shape)) > 16 * most_generated_to_explain;
        dense_ = &add(setup, "dense", Role::input,
                      from_file || outlined ? values(setup, "dense", dtype, shape) : generate(recipe, dtype, shape));
        if (!outlined) find_nonzeros();

        auto args = crosswave::make_args<cw_sparse_from_dense_args>();
        args.dense = dense_->tensor();
        add_result(setup, args, format_from(options, "format"), dtype, shape,
                   setup.size("capacity", outlined ? recipe.entries : nonzeros_.entries()));
        if (options.flag("bad_count")) bad_count_ = &add(setup, "bad_count", Role::updated, starting_count());
        args.bad_count = tensor_of(bad_count_);
        bind(args);
    }

  private:
    Array generate(const Recipe& recipe, cw_dtype dtype, const Sizes& shape) {
        require_room(static_cast<double>(element_count(shape)), 2.0 * static_cast<double>(cw_dtype_size(dtype)),
                     "dense elements");
        const Pattern places = recipe.generate(random());
        Array dense(dtype, shape);
        for (int64_t entry = 0; entry < places.entries(); ++entry) {
            dense.set_complex(places.rows[entry] * shape[1] + places.columns[entry],
                              {random().uniform(), random().uniform()});
        }
        return dense;
    }

    void find_nonzeros() {
        const Array& dense = dense_->values();
        nonzeros_ = {dense.sizes()[0], dense.sizes()[1]};
        for (int64_t index = 0; index < dense.count(); ++index) {
            // The large problems are f32, and mostly zeros.
            if (dense.dtype() == CW_F32 && reinterpret_cast<const float*>(dense.bytes())[index] == 0) continue;
            if (dense.complex_at(index) != 0.0)
                nonzeros_.add(index / nonzeros_.column_count, index % nonzeros_.column_count);
        }
    }

    void reference() override {
        if (bad_count_ != nullptr) {
            bad_count_->expect(0, static_cast<double>(counted_before + lost_unseen(nonzeros_.entries())));
        }
        expect_result(nonzeros_, [&](int64_t entry) {
            return dense_->values().complex_at(nonzeros_.rows[entry] * nonzeros_.column_count +
                                               nonzeros_.columns[entry]);
        });
    }

    const Operand* dense_;
    Operand* bad_count_ = nullptr;
    Pattern nonzeros_;
};

class Convert : public SparseOutput<SparseInput> {
  public:
    explicit Convert(Setup& setup) : SparseOutput(setup), args_(crosswave::make_args<cw_sparse_convert_args>()) {
        Options& options = setup.options;
        const cw_dtype dtype = options.dtype("dtype", type_of_files(setup, {"a"}));
        args_.a = add_matrix(setup, dtype, 1000, 1000);
        args_.transpose = options.flag("transpose") ? 1 : 0;
        args_.sort_columns = options.flag("sort_columns") ? 1 : 0;
        Sizes shape = {args_.a.row_count, args_.a.column_count};
        if (args_.transpose != 0) std::swap(shape[0], shape[1]);
        const int64_t entries = args_.a.values.sizes[0];
        add_result(setup, args_, format_from(options, "out_format"), dtype, shape, entries);
        args_.positions = output(setup, "positions", args_.b.columns.dtype, {entries}).tensor();
        args_.bad_count = counter();
        bind(args_);
    }

  private:
    [[nodiscard]] bool passes_for_padding(int64_t entry) const {
        const int64_t row = pattern().rows[entry];
        return row < 0 || row >= pattern().row_count ||
               (row == 0 && pattern().columns[entry] == 0 && value(entry) == 0.0);
    }

    void reference() override {
        expect_bad_count(true);
        const Pattern& stored = pattern();
        const std::vector<int64_t>& rows = args_.transpose != 0 ? stored.columns : stored.rows;
        const std::vector<int64_t>& columns = args_.transpose != 0 ? stored.rows : stored.columns;
        const auto column_of = [&](int64_t entry) { return in_range(entry) ? columns[entry] : args_.b.column_count; };
        std::vector<int64_t> order;
        int64_t end = stored.entries();
        while (args_.a.format == CW_SPARSE_COO && end > 0 && passes_for_padding(end - 1)) --end;
        for (int64_t entry = 0; entry < end; ++entry) {
            const bool has_a_row = rows[entry] >= 0 && rows[entry] < args_.b.row_count;
            if (args_.transpose != 0 ? in_range(entry) : has_a_row) order.push_back(entry);
        }
        std::ranges::sort(order, {}, [&](int64_t entry) {
            return std::tuple(rows[entry], args_.sort_columns != 0 ? column_of(entry) : 0, entry);
        });

        Pattern listed;
        for (const int64_t entry : order) listed.add(rows[entry], column_of(entry));
        expect_result(listed, [&](int64_t entry) { return value(order[entry]); });
        Operand& positions = operand("positions");
        for (const int64_t entry : sample(positions.values().count(), 1000)) {
            positions.expect(entry, entry < listed.entries() ? static_cast<double>(order[entry]) : -1);
        }
    }

    cw_sparse_convert_args args_;
};

// Its layout is not part of the API, but a product can only be right if it is this.
class Order : public SparseInput {
  public:
    explicit Order(Setup& setup) : SparseInput(setup), args_(crosswave::make_args<cw_sparse_order_args>()) {
        args_.a = add_matrix(setup, setup.options.dtype("dtype", type_of_files(setup, {"a"})), 1000, 1000);
        args_.transpose = setup.options.flag("transpose") ? 1 : 0;
        const cw_dtype dtype = setup.options.dtype("order_dtype", CW_I32);
        const int64_t size = order_view(args_.a, args_.transpose != 0, dtype, nullptr).sizes[0];
        require_room(setup, static_cast<double>(size), 32, "elements of the order");
        args_.order = add(setup, "order", Role::updated, Array(dtype, {size})).tensor();
        args_.bad_count = counter();
        bind(args_);
    }

  private:
    void reference() override {
        const int64_t entries = args_.a.values.sizes[0];
        expect_bad_count(entries > 0);
        Operand& order = operand("order");
        const bool transposed = args_.transpose != 0;
        const int64_t m = transposed ? args_.a.column_count : args_.a.row_count;
        std::vector<std::pair<int64_t, int64_t>> listed; // row, and position
        for (int64_t entry = 0; entry < pattern().entries(); ++entry) {
            const int64_t row = (transposed ? pattern().columns : pattern().rows)[entry];
            if (transposed ? in_range(entry) : row >= 0 && row < m) listed.emplace_back(row, entry);
        }
        // Whether COO's zeros at (0, 0) are padding is for each product to find.
        for (int64_t entry = pattern().entries(); entry < entries && args_.a.format == CW_SPARSE_COO; ++entry) {
            const bool has_corner = m > 0 && (!transposed || args_.a.row_count > 0);
            if (has_corner && operand("a_rows").values().integer_at(entry) == 0) listed.emplace_back(0, entry);
        }
        std::ranges::sort(listed);
        for (const int64_t row : sample(m + 1, 1000)) {
            const auto before = std::ranges::lower_bound(listed, std::pair{row, int64_t{0}}) - listed.begin();
            order.expect(2 + row, static_cast<double>(before));
        }
        for (const int64_t entry : sample(std::ssize(listed), 1000))
            order.expect(3 + m + entries + entry, static_cast<double>(listed[entry].second));
    }

    cw_sparse_order_args args_;
};

const bool registered = define<Order>("sparse_order") && define<ToDense>("sparse_to_dense") &&
                        define<FromDense>("sparse_from_dense") && define<Convert>("sparse_convert");

} // namespace
} // namespace problems::sparse
