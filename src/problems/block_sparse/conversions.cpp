// bsr_from_dense and bsr_to_dense. docs/block_sparse.md lists the keys.
#include <utility>

#include "problems/block_sparse/pattern.hpp"

namespace problems::block_sparse {
namespace {

struct Geometry {
    int64_t height = 0;
    int64_t width = 0;
    int64_t rows = 0; // of blocks
    int64_t columns = 0;

    [[nodiscard]] int64_t area() const { return height * width; }
    // Where in the dense form an element of a block lies. `panel` counts the block rows of all batches.
    [[nodiscard]] int64_t dense_index(int64_t panel, int64_t column, int64_t element) const {
        return ((panel * height + element / width) * columns + column) * width + element % width;
    }
    [[nodiscard]] cw_bsr_matrix matrix(const Operand& values, const Operand& offsets, const Operand& indices) const {
        return {rows * height, columns * width, 0, values.tensor(), offsets.tensor(), indices.tensor()};
    }
};

class FromDense : public Problem {
  public:
    explicit FromDense(Setup& setup) : Problem(setup) {
        Options& options = setup.options;
        std::tie(shape_.height, shape_.width) = block_size(setup, "values");
        shape_.rows = blocks_along(setup, "m", shape_.height, 4, {{"dense", -2}});
        shape_.columns = blocks_along(setup, "k", shape_.width, 4, {{"dense", -1}});
        const Sizes batch = batch_of(setup, "dense", 2, options.integers("batch"));
        const cw_dtype dtype = setup.float_type(CW_BF16, {"dense"});
        const cw_dtype index_dtype = options.dtype("index_dtype", CW_I32);
        batches_ = element_count(batch);

        const Sizes sizes = joined(batch, {shape_.rows * shape_.height, shape_.columns * shape_.width});
        // A small matrix is drawn even to be explained, so that its capacity is the one that a run has.
        const bool counts = !setup.shapes_only || element_count(sizes) <= 1 << 16;
        const bool shapes_only = std::exchange(setup.shapes_only, !counts);
        Array dense = values(setup, "dense", dtype, sizes);
        setup.shapes_only = shapes_only;
        const bool is_drawn = setup.file("dense") == nullptr;
        const double density = is_drawn ? options.number("density", 0.5) : 1;
        if (is_drawn && counts) thin_out(dense, density);
        dense_ = &add(setup, "dense", Role::input, std::move(dense));
        const auto blocks = static_cast<double>(shape_.rows * shape_.columns);
        capacity_ = setup.size("capacity", is_drawn && !counts ? std::llround(density * blocks) : most_kept());
        values_ = &output(setup, "values", dtype, joined(batch, {capacity_, shape_.height, shape_.width}));
        rows_ = &output(setup, "rows", index_dtype, joined(batch, {shape_.rows + 1}));
        columns_ = &output(setup, "columns", index_dtype, joined(batch, {capacity_}));
        if (options.flag("count", true)) count_ = &output(setup, "count", CW_I64, batch);
        if (options.flag("bad_count")) bad_count_ = &add(setup, "bad_count", Role::updated, starting_count());

        auto args = crosswave::make_args<cw_bsr_from_dense_args>();
        args.dense = dense_->tensor();
        args.b = shape_.matrix(*values_, *rows_, *columns_);
        args.count = tensor_of(count_);
        args.bad_count = tensor_of(bad_count_);
        bind(args);
    }

  private:
    // Dropped blocks hold zeros of both signs, and half of the others hold a single element, which may be NaN.
    void thin_out(Array& dense, double density) {
        for (int64_t block = 0; block < batches_ * shape_.rows * shape_.columns; ++block) {
            const bool kept = random().chance(density);
            if (kept && random().chance(0.5)) continue;
            const auto place = [&](int64_t element) {
                return shape_.dense_index(block / shape_.columns, block % shape_.columns, element);
            };
            for (int64_t element = 0; element < shape_.area(); ++element)
                dense.set(place(element), random().pick({0.0, -0.0}));
            if (kept)
                dense.set(place(random().integer(0, shape_.area() - 1)), random().pick({-2.0, 0x1p-24, double{NAN}}));
        }
    }

    [[nodiscard]] bool is_kept(int64_t panel, int64_t column) const {
        for (int64_t element = 0; element < shape_.area(); ++element) {
            if (dense_->values().at(shape_.dense_index(panel, column, element)) != 0) return true;
        }
        return false;
    }

    [[nodiscard]] int64_t most_kept() const {
        int64_t most = 0;
        for (int64_t batch = 0; batch < batches_; ++batch) {
            int64_t kept = 0;
            for (int64_t block = 0; block < shape_.rows * shape_.columns; ++block) {
                kept += is_kept(batch * shape_.rows + block / shape_.columns, block % shape_.columns) ? 1 : 0;
            }
            most = std::max(most, kept);
        }
        return most;
    }

    // With no panel, padding.
    void expect_block(int64_t place, std::optional<int64_t> panel, int64_t column) {
        columns_->expect(place, static_cast<double>(column));
        for (int64_t element = 0; element < shape_.area(); ++element) {
            values_->expect(place * shape_.area() + element,
                            panel ? dense_->values().at(shape_.dense_index(*panel, column, element)) : 0);
        }
    }

    void reference() override {
        int64_t unseen = 0;
        for (int64_t batch = 0; batch < batches_; ++batch) {
            int64_t found = 0;
            for (int64_t row = 0; row <= shape_.rows; ++row) {
                rows_->expect(batch * (shape_.rows + 1) + row, static_cast<double>(std::min(found, capacity_)));
                for (int64_t column = 0; column < shape_.columns && row < shape_.rows; ++column) {
                    if (!is_kept(batch * shape_.rows + row, column)) continue;
                    if (found < capacity_) expect_block(batch * capacity_ + found, batch * shape_.rows + row, column);
                    ++found;
                }
            }
            for (int64_t place = found; place < capacity_; ++place) expect_block(batch * capacity_ + place, {}, 0);
            if (count_ != nullptr) count_->expect(batch, static_cast<double>(found));
            if (count_ == nullptr) unseen += std::max<int64_t>(found - capacity_, 0);
        }
        if (bad_count_ != nullptr) bad_count_->expect(0, bad_count_->values().at(0) + static_cast<double>(unseen));
    }

    Geometry shape_;
    int64_t batches_;
    int64_t capacity_;
    const Operand* dense_;
    Operand* values_;
    Operand* rows_;
    Operand* columns_;
    Operand* count_ = nullptr;
    Operand* bad_count_ = nullptr;
};

class ToDense : public Problem {
  public:
    explicit ToDense(Setup& setup) : Problem(setup) {
        std::tie(shape_.height, shape_.width) = block_size(setup, "values");
        shape_.rows = blocks_along(setup, "m", shape_.height, rows_in_file(setup, "rows"));
        shape_.columns = blocks_along(setup, "k", shape_.width, 4);
        PatternArrays arrays = make_pattern(setup, random(), "rows", "columns", shape_.rows, shape_.columns);
        const Operand& rows = add(setup, "rows", Role::input, std::move(arrays.offsets));
        const Operand& columns = add(setup, "columns", Role::input, std::move(arrays.indices));
        pattern_.emplace(setup, rows, columns, shape_.columns);

        const Sizes batch = setup.options.integers("batch");
        values_batch_ = batch_of(setup, "values", 3, batch);
        batch_ = broadcast({batch, values_batch_, pattern_->batch()});
        const cw_dtype dtype = setup.float_type(CW_BF16, {"values"});
        values_ =
            &input(setup, "values", dtype, joined(values_batch_, {pattern_->terms(), shape_.height, shape_.width}));
        dense_ = &output(setup, "dense", dtype,
                         joined(batch_, {shape_.rows * shape_.height, shape_.columns * shape_.width}));
        if (setup.options.flag("bad_count")) bad_count_ = &add(setup, "bad_count", Role::updated, starting_count());

        auto args = crosswave::make_args<cw_bsr_to_dense_args>();
        args.a = shape_.matrix(*values_, rows, columns);
        args.dense = dense_->tensor();
        args.bad_count = tensor_of(bad_count_);
        bind(args);
    }

  private:
    void reference() override {
        const cw_dtype dtype = dense_->values().dtype();
        std::vector<double> dense(dense_->values().count());
        for (int64_t panel = 0; panel < element_count(batch_) * shape_.rows; ++panel) {
            const int64_t batch = panel / shape_.rows;
            const int64_t first = serving(values_batch_, batch_, batch) * pattern_->terms();
            for (const Pattern::Term& term :
                 pattern_->row(serving(pattern_->batch(), batch_, batch), panel % shape_.rows).terms) {
                for (int64_t element = 0; element < shape_.area(); ++element) {
                    double& sum = dense[shape_.dense_index(panel, term.b, element)];
                    sum = round_to(dtype, sum + values_->values().at((first + term.a) * shape_.area() + element));
                }
            }
        }
        for (const int64_t index : sample(std::ssize(dense), 50)) dense_->expect(index, dense[index]);
        if (bad_count_ != nullptr) {
            bad_count_->expect(0,
                               bad_count_->values().at(0) + static_cast<double>(dense.empty() ? 0 : pattern_->bad()));
        }
    }

    Geometry shape_;
    Sizes batch_;
    Sizes values_batch_;
    std::optional<Pattern> pattern_;
    const Operand* values_;
    Operand* dense_;
    Operand* bad_count_ = nullptr;
};

const bool registered = define<FromDense>("bsr_from_dense") && define<ToDense>("bsr_to_dense");

} // namespace
} // namespace problems::block_sparse
