// The forward formula, on `Count` runs of each of `Rows` rows.
#pragma once

#include "ops/norm/fragment.hpp"
#include "tile/rows/row_moments.hpp"

namespace cw::norm {

template <class Form, int Rows, int Count>
class ForwardFragment {
  public:
    static constexpr int length = Form::length;
    using Main = typename Form::Main;
    using Side = typename Form::Side;
    using PerRow = Vector<float, Rows>;

    // Loads what is to be normalised. Outside the matrix that is zero.
    CW_DEVICE ForwardFragment(const Forward& problem, const Spaced& rows, const Spaced& runs)
        : problem_(problem), rows_(rows), runs_(runs) {
        const FloatMatrix x = ours<Main>(problem.x);
        const FloatMatrix second = Form::fuses ? ours<Side>(problem.second) : FloatMatrix{};
        typename Main::Raw raw[Rows][Count];
        for_each([&](int row, int run) CW_INLINE_LAMBDA {
            raw[row][run] = Main::fetch(x, rows.offset(row), runs.offset(run), has(row, run));
            if constexpr (Form::fuses) {
                const bool wanted = has(row, run) && problem.second.present();
                second_[row][run] = Side::fetch(second, rows.offset(row), runs.offset(run), wanted);
            }
        });
        for_each([&](int row, int run)
                     CW_INLINE_LAMBDA { values_[row][run] = Main::floats(problem.x, raw[row][run]); });
        if constexpr (Form::fuses) fuse_inputs();
    }

    [[nodiscard]] CW_DEVICE int elements_in_a_row() const {
        int elements = 0;
        CW_UNROLL
        for (int run = 0; run < Count; ++run) elements += runs_.has(run) ? length : 0;
        return elements;
    }

    [[nodiscard]] CW_DEVICE PerRow sums() const {
        PerRow sums{};
        for_each([&](int row, int run) CW_INLINE_LAMBDA {
            float sum = values_[row][run][0];
            CW_UNROLL
            for (int index = 1; index < length; ++index) sum += values_[row][run][index];
            sums[row] += sum;
        });
        return sums;
    }

    [[nodiscard]] CW_DEVICE PerRow sums_of_squares() const {
        PerRow sums;
        CW_UNROLL
        for (int row = 0; row < Rows; ++row) {
            sums[row] = sum_of(row, [](float value) CW_INLINE_LAMBDA { return value * value; });
        }
        return sums;
    }

    CW_DEVICE void subtract(const PerRow& means) {
        for_each([&](int row, int run) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (float& value : values_[row][run].values) value -= means[row];
        });
    }

    template <class Term>
    [[nodiscard]] CW_DEVICE float sum_of(int row, const Term& term) const {
        float sum = 0;
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            float ours = 0;
            CW_UNROLL
            for (const float value : values_[row][run].values) ours += term(value);
            if (runs_.has(run)) sum += ours;
        }
        return sum;
    }

    CW_DEVICE void centre(int row, const RowMoments& moments) {
        CW_UNROLL
        for (Vector<float, length>& run : values_[row]) {
            CW_UNROLL
            for (float& value : run.values) value = moments.centred(value);
        }
    }

    // Before the mean is subtracted.
    CW_DEVICE void write_residual() const {
        if (Form::fuses && problem_.residual_out.present()) write_to<Side>(problem_.residual_out);
    }

    // After it.
    CW_DEVICE void write_result(const PerRow& factors) {
        for_each([&](int row, int run) CW_INLINE_LAMBDA {
            CW_UNROLL
            for (float& value : values_[row][run].values) value *= factors[row];
        });
        apply_columns(problem_.weight, [&](float value, float weight)
                                           CW_INLINE_LAMBDA { return value * (weight + problem_.weight_offset); });
        apply_columns(problem_.bias, [](float value, float bias) CW_INLINE_LAMBDA { return value + bias; });
        if (Form::gates && problem_.gate == Gate::after) apply_gate();
        write_to<Main>(problem_.y);
    }

  private:
    template <class Visit>
    static CW_DEVICE void for_each(const Visit& visit) {
        CW_UNROLL
        for (int index = 0; index < Rows * Count; ++index) visit(index / Count, index % Count);
    }

    [[nodiscard]] CW_DEVICE bool has(int row, int run) const { return rows_.has(row) && runs_.has(run); }

    template <class Runs>
    [[nodiscard]] CW_DEVICE FloatMatrix ours(const FloatMatrix& matrix) const {
        return matrix_from<Runs>(matrix, rows_.first, runs_.first);
    }

    CW_DEVICE void fuse_inputs() {
        if (problem_.row_scale.present()) {
            for_each([&](int row, int run) CW_INLINE_LAMBDA {
                const float scale = ElementRuns::read(problem_.row_scale, rows_[row], 0, has(row, run));
                CW_UNROLL
                for (float& value : values_[row][run].values) value *= scale;
            });
        }
        if (Form::gates && problem_.gate == Gate::before) {
            apply_gate();
        } else if (problem_.gate == Gate::none && problem_.second.present()) {
            apply_second([](float value, float residual) CW_INLINE_LAMBDA { return value + residual; });
        }
    }

    CW_DEVICE void apply_gate() {
        apply_second([&](float value, float z) CW_INLINE_LAMBDA { return value * (problem_.ramp(z) * sigmoid(z)); });
    }

    template <class Combine>
    CW_DEVICE void combine_into(Vector<float, length>& values, const Vector<float, length>& others,
                                const Combine& combine) {
        CW_UNROLL
        for (int index = 0; index < length; ++index) values[index] = combine(values[index], others[index]);
    }

    template <class Combine>
    CW_DEVICE void apply_second(const Combine& combine) {
        for_each([&](int row, int run) CW_INLINE_LAMBDA {
            combine_into(values_[row][run], Side::floats(problem_.second, second_[row][run]), combine);
        });
    }

    template <class Combine>
    CW_DEVICE void apply_columns(const FloatMatrix& vector, const Combine& combine) {
        if (!vector.present()) return;
        for_each_run_of<length, Count>(vector, runs_,
                                       [&](int run, const Vector<float, length>& factors) CW_INLINE_LAMBDA {
                                           CW_UNROLL
                                           for (int row = 0; row < Rows; ++row)
                                               combine_into(values_[row][run], factors, combine);
                                       });
    }

    template <class Runs>
    CW_DEVICE void write_to(const FloatMatrix& matrix) const {
        const FloatMatrix output = ours<Runs>(matrix);
        for_each([&](int row, int run) CW_INLINE_LAMBDA {
            if (has(row, run)) Runs::write(output, rows_.offset(row), runs_.offset(run), values_[row][run]);
        });
    }

    const Forward& problem_;
    Spaced rows_;
    Spaced runs_;
    Vector<float, length> values_[Rows][Count];
    typename Side::Raw second_[Rows][Count];
};

CW_DEVICE void write_statistics(const Forward& problem, int64_t row, int64_t group, float mean, float rstd) {
    if (problem.mean.present()) statistic_at(problem.mean, row, group) = mean;
    if (problem.rstd.present()) statistic_at(problem.rstd, row, group) = rstd;
}

} // namespace cw::norm
