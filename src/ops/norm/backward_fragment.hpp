// The backward formula, on `Count` runs of one row. With u the value that was normalised and g the gradient of
// `normalised weight + bias`:
//
//   v = g weight        du = rstd (v - normalised average(v normalised) - average(v))
//
// RMSNorm has no last term.
#pragma once

#include "ops/norm/fragment.hpp"
#include "platform/device/prefetch.hpp"

namespace cw::norm {

// Of `v normalised` and of `v`.
using RowSums = Vector<float, 2>;

// A thread's weights. A kernel with no registers to spare reads them from the cache.
template <class Form, int Count>
class Weights {
  public:
    using Floats = Vector<float, Form::length>;

    CW_DEVICE Weights(const Norm& problem, const Spaced& runs) : problem_(problem), runs_(runs) {
        if constexpr (are_held) {
            CW_UNROLL
            for (int run = 0; run < Count; ++run) held_[run] = read(run);
        }
    }

    [[nodiscard]] CW_DEVICE Floats operator[](int run) const { return are_held ? held_[run] : read(run); }

  private:
    static constexpr bool are_held = !Form::fuses || (Form::typed && Count * Form::length <= 8);

    [[nodiscard]] CW_DEVICE Floats read(int run) const {
        const bool is_given = problem_.weight.present() && runs_.has(run);
        Floats weights{};
        if (is_given) weights = problem_.weight.at(0, runs_[run]).template read<Form::length>();
        CW_UNROLL
        for (float& weight : weights.values) weight += is_given ? problem_.weight_offset : 1;
        return weights;
    }

    const Norm& problem_;
    Spaced runs_;
    Floats held_[Count];
};

// A thread's share of dweight and dbias.
template <class Form, int Count>
struct ColumnGradients {
    Vector<float, Form::length> weight[Count];
    Vector<float, Form::length> bias[Count];
};

// It holds its inputs as they were loaded, which for 16-bit types is half the registers. Outside the matrix dy is 0.
template <class Form, int Count>
class BackwardFragment {
  public:
    static constexpr int length = Form::length;
    using Main = typename Form::Main;
    using Side = typename Form::Side;
    using Floats = Vector<float, length>;

    CW_DEVICE void fetch(const Backward& problem, int64_t row, int64_t group, const Spaced& runs) {
        const bool inside = row < problem.rows;
        const FloatMatrix x = matrix_from<Side>(problem.x, row, runs.first);
        const FloatMatrix dy = matrix_from<Main>(problem.dy, row, runs.first);
        const FloatMatrix second = Form::fuses ? matrix_from<Side>(problem.second, row, runs.first) : FloatMatrix{};
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            const bool wanted = inside && runs.has(run);
            x_[run] = Side::fetch(x, 0, runs.offset(run), wanted);
            dy_[run] = Main::fetch(dy, 0, runs.offset(run), wanted);
            if constexpr (Form::fuses) {
                second_[run] = Side::fetch(second, 0, runs.offset(run), wanted && second.present());
            }
        }
        mean_ = inside && problem.centred ? statistic_at(problem.mean, row, group) : 0;
        rstd_ = inside ? statistic_at(problem.rstd, row, group) : 0;
    }

    // For a kernel that has no registers to fetch a row ahead into.
    static CW_DEVICE void prefetch_row(const Backward& problem, int64_t row, const Spaced& runs) {
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            if (row >= problem.rows || !runs.has(run)) continue;
            prefetch(matrix_from<Side>(problem.x, row, runs[run]).data);
            prefetch(matrix_from<Main>(problem.dy, row, runs[run]).data);
            if (problem.second.present()) prefetch(matrix_from<Side>(problem.second, row, runs[run]).data);
        }
    }

    CW_DEVICE void add_to(RowSums& sums, ColumnGradients<Form, Count>& columns, const Backward& problem,
                          const Spaced& runs, const Weights<Form, Count>& weights) const {
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            if (Form::gates && Form::typed && Count > 1 && !runs.has(run))
                continue; // a gate costs more than the branch
            const Terms terms = terms_of(problem, run);
            const Floats weight = weights[run];
            RowSums ours{};
            CW_UNROLL
            for (int index = 0; index < length; ++index) {
                const float v = terms.gradient[index] * weight[index];
                ours[0] += v * terms.normalised[index];
                ours[1] += v;
                columns.weight[run][index] += terms.gradient[index] * terms.normalised[index];
                columns.bias[run][index] += terms.gradient[index];
            }
            if (runs.has(run)) sums[0] += ours[0]; // beyond the row, mean rstd may be infinite
            sums[1] += ours[1];
        }
    }

    // For a row inside the matrix.
    CW_DEVICE void finish(const Backward& problem, int64_t row, const Spaced& runs, const Weights<Form, Count>& weights,
                          const RowSums& averages) const {
        const FloatMatrix dx = matrix_from<Main>(problem.dx, row, runs.first);
        CW_UNROLL
        for (int run = 0; run < Count; ++run) {
            if (!runs.has(run)) continue;
            const Terms terms = terms_of(problem, run);
            const Floats weight = weights[run];
            Floats du;
            CW_UNROLL
            for (int index = 0; index < length; ++index) {
                const float v = terms.gradient[index] * weight[index];
                du[index] = rstd_ * (v - averages[1] - terms.normalised[index] * averages[0]);
            }
            if constexpr (Form::fuses) {
                if (!Form::gates || problem.gate == Gate::none) {
                    through_residual(problem, row, runs[run], run, du);
                } else {
                    through_gate(problem, row, runs[run], run, terms.normalised, weight, du);
                }
            }
            Main::write(dx, 0, runs.offset(run), du);
        }
    }

  private:
    struct Terms {
        Floats normalised;
        Floats gradient;
    };

    [[nodiscard]] CW_DEVICE Terms terms_of(const Backward& problem, int run) const {
        Terms terms{Side::floats(problem.x, x_[run]), Main::floats(problem.dy, dy_[run])};
        if (Form::gates && problem.gate != Gate::none) {
            const Floats z = Side::floats(problem.second, second_[run]);
            CW_UNROLL
            for (int index = 0; index < length; ++index) {
                const float gate = problem.ramp(z[index]) * sigmoid(z[index]);
                terms.normalised[index] *= problem.gate == Gate::before ? gate : 1;
                terms.gradient[index] *= problem.gate == Gate::after ? gate : 1;
            }
        }
        // By halves, or a distance from the mean could overflow.
        CW_UNROLL
        for (float& value : terms.normalised.values) value = (0.5F * value - 0.5F * mean_) * (2 * rstd_);
        return terms;
    }

    // These two write the second gradient, and turn du into dx.
    CW_DEVICE void through_residual(const Backward& problem, int64_t row, int64_t column, int run, Floats& du) const {
        if (problem.second.present()) {
            const Floats downstream = Side::floats(problem.second, second_[run]);
            CW_UNROLL
            for (int index = 0; index < length; ++index) du[index] += downstream[index];
        }
        if (problem.dsecond.present()) Side::write(problem.dsecond, row, column, du);
        if (!problem.row_scale.present()) return;
        const float scale = ElementRuns::read(problem.row_scale, row, 0);
        CW_UNROLL
        for (float& value : du.values) value *= scale;
    }

    CW_DEVICE void through_gate(const Backward& problem, int64_t row, int64_t column, int run, const Floats& normalised,
                                const Floats& weight, Floats& du) const {
        const bool before = problem.gate == Gate::before;
        Floats dz{};
        if (before) {
            dz = Side::floats(problem.x, x_[run]);
            CW_UNROLL
            for (int index = 0; index < length; ++index) dz[index] *= du[index];
        } else {
            if (problem.bias.present()) dz = problem.bias.at(0, column).template read<length>();
            const Floats dy = Main::floats(problem.dy, dy_[run]);
            CW_UNROLL
            for (int index = 0; index < length; ++index) {
                dz[index] = (normalised[index] * weight[index] + dz[index]) * dy[index];
            }
        }
        const Floats z = Side::floats(problem.second, second_[run]);
        CW_UNROLL
        for (int index = 0; index < length; ++index) {
            const float share = sigmoid(z[index]);
            dz[index] *= share * ((problem.gate_is_sigmoid ? 0.0F : 1.0F) + problem.ramp(z[index]) * (1 - share));
            if (before) du[index] *= z[index] * share;
        }
        if (problem.dsecond.present()) Side::write(problem.dsecond, row, column, dz);
    }

    typename Side::Raw x_[Count];
    typename Main::Raw dy_[Count];
    typename Side::Raw second_[Count];
    float mean_;
    float rstd_;
};

} // namespace cw::norm
