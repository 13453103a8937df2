// LayerNorm and RMSNorm, forward and backward. docs/norm.md lists the keys.
#include "problems/bulk_values.hpp"
#include "problems/norm/formula.hpp"

namespace problems::norm {
namespace {

// What both directions have.
class Norm : public BulkProblem {
  protected:
    explicit Norm(Setup& setup) : BulkProblem(setup) {
        Options& options = setup.options;
        rows_ = setup.size("rows", 64, {{"x", 0}});
        columns_ = setup.size("n", 256, {{"x", 1}});
        group_size_ = setup.size("group_size", 0);
        if (group_size_ != 0 && columns_ % group_size_ != 0) throw BadInput("group_size must divide n");
        groups_ = group_size_ != 0 ? columns_ / group_size_ : 1;
        width_ = group_size_ != 0 ? group_size_ : columns_;
        dtype_ = setup.float_type(CW_BF16, {"x"});
        weight_dtype_ = options.dtype("weight_dtype", dtype_);
        residual_dtype_ = options.dtype("residual_dtype", dtype_);
        in_place_ = options.flag("in_place");
        centre_ = options.number("centre", 0);

        const std::string gate = options.choice(
            "gate", {setup.file("z") != nullptr ? "after" : "none", "none", "before", "after", "sigmoid"});
        const std::string kind = options.choice("kind", {"layer", "rms", "rms_zero_centered"});
        is_zero_centred_ = kind == "rms_zero_centered";
        settings_ = {kind == "layer", gate == "before", gate == "after" || gate == "sigmoid",
                     static_cast<float>(options.number("epsilon", 1e-5)), gate == "sigmoid"};
        if (gate != "none") z_ = matrix(setup, "z", options.dtype("z_dtype", dtype_), Role::input, 0, 4);
        if (wanted(setup, "row_scale", false)) {
            row_scale_ = &optional_input(setup, "row_scale", weight_dtype_, {rows_}, 1, 0.5, 2);
        }
        if (wanted(setup, "weight", !has_files())) {
            weight_ = &optional_input(setup, "weight", weight_dtype_, {columns_}, is_zero_centred_ ? 0 : 1, -2, 2);
        }
        if (wanted(setup, "bias", !has_files() && settings_.centred)) {
            bias_ = &optional_input(setup, "bias", weight_dtype_, {columns_}, 0);
        }
    }

    static bool wanted(Setup& setup, const std::string& name, bool fallback) {
        return setup.options.flag(name, fallback || setup.file(name) != nullptr);
    }

    Operand* matrix(Setup& setup, const std::string& name, cw_dtype dtype, Role role, double centre = 0,
                    double spread = 1) {
        return &add(setup, name, role,
                    bulk_values(setup, name, dtype, {rows_, columns_}, centre - spread, centre + spread));
    }

    // An input that the operation overwrites if `in_place` is set.
    Operand* reusable(Setup& setup, const std::string& name, cw_dtype dtype, bool has_output = true,
                      double centre = 0) {
        return matrix(setup, name, dtype, in_place_ && has_output ? Role::updated : Role::input, centre);
    }

    // One that is added to something, if it is there.
    Operand* addend(Setup& setup, const std::string& name, bool has_output) {
        if (!is_neutral(setup, name)) return reusable(setup, name, residual_dtype_, has_output);
        return &add(setup, name, in_place_ && has_output ? Role::updated : Role::input,
                    Array(residual_dtype_, {rows_, columns_}));
    }

    Operand* result(Setup& setup, const std::string& name, cw_dtype dtype, Operand* reused) {
        return in_place_ && reused != nullptr ? reused : &output(setup, name, dtype, {rows_, columns_});
    }

    [[nodiscard]] Sizes statistic_sizes() const { return groups_ == 1 ? Sizes{rows_} : Sizes{rows_, groups_}; }

    template <class Args>
    [[nodiscard]] Args common_args() const {
        auto args = crosswave::make_args<Args>();
        args.x = x_->tensor();
        args.row_scale = tensor_of(row_scale_);
        args.z = tensor_of(z_);
        args.weight = tensor_of(weight_);
        args.bias = tensor_of(bias_);
        args.mean = tensor_of(mean_);
        args.rstd = tensor_of(rstd_);
        args.group_size = group_size_;
        args.kind = settings_.centred ? CW_NORM_LAYER : CW_NORM_RMS;
        if (is_zero_centred_) args.kind = CW_NORM_RMS_ZERO_CENTERED;
        args.gate = settings_.gate_before ? CW_GATE_BEFORE_NORM : CW_GATE_AFTER_NORM;
        if (settings_.gate_is_sigmoid) args.gate = CW_GATE_SIGMOID_AFTER_NORM;
        return args;
    }

    // Groups are numbered along the rows, so group g starts at element g * width.
    [[nodiscard]] Element element_at(int64_t index) const {
        return {x_->values().at(index),
                1,
                value_of(residual_, index),
                value_of(z_, index),
                is_zero_centred_ ? 1 + value_of(weight_, index % columns_) : value_of(weight_, index % columns_, 1),
                value_of(bias_, index % columns_),
                value_of(dy_, index),
                value_of(dresidual_out_, index)};
    }

    [[nodiscard]] Group group_at(int64_t number) const {
        Group group(width_);
        for (int64_t index = 0; index < width_; ++index) group[index] = element_at(number * width_ + index);
        return group;
    }

    std::vector<int64_t> sampled_groups() {
        return sample(width_ != 0 ? rows_ * groups_ : 0, 1000.0 * static_cast<double>(width_));
    }

    Settings settings_;
    int64_t rows_;
    int64_t columns_;
    int64_t group_size_;
    int64_t groups_;
    int64_t width_;
    cw_dtype dtype_;
    cw_dtype weight_dtype_;
    cw_dtype residual_dtype_;
    bool in_place_;
    bool is_zero_centred_;
    double centre_;
    Operand* x_ = nullptr;
    Operand* residual_ = nullptr;
    Operand* dy_ = nullptr;
    Operand* dresidual_out_ = nullptr;
    Operand* mean_ = nullptr;
    Operand* rstd_ = nullptr;
    const Operand* z_ = nullptr;
    const Operand* row_scale_ = nullptr;
    const Operand* weight_ = nullptr;
    const Operand* bias_ = nullptr;
};

class Forward : public Norm {
  public:
    explicit Forward(Setup& setup) : Norm(setup) {
        Options& options = setup.options;
        x_ = reusable(setup, "x", dtype_, true, centre_);
        y_ = result(setup, "y", options.dtype("out_dtype", dtype_), x_);
        const bool has_residual = wanted(setup, "residual", false);
        const bool keeps_sum = options.flag("residual_out", has_residual);
        if (has_residual) residual_ = addend(setup, "residual", keeps_sum);
        if (keeps_sum) residual_out_ = result(setup, "residual_out", residual_dtype_, residual_);
        if (options.flag("statistics")) {
            if (settings_.centred) mean_ = &output(setup, "mean", CW_F32, statistic_sizes());
            rstd_ = &output(setup, "rstd", CW_F32, statistic_sizes());
            for (Operand* statistic : {mean_, rstd_}) {
                if (statistic != nullptr && columns_ == 0) statistic->allow_unwritten(); // an empty row has none
            }
        }
        auto args = common_args<cw_norm_args>();
        args.residual = tensor_of(residual_);
        args.y = y_->tensor();
        args.residual_out = tensor_of(residual_out_);
        args.epsilon = static_cast<float>(settings_.epsilon);
        bind(args);
    }

  private:
    void reference() override {
        for (const int64_t number : sampled_groups()) {
            Group group = group_at(number);
            for (Element& element : group) element.row_scale = value_of(row_scale_, number / groups_, 1);
            const Statistics statistics = statistics_of(settings_, group);
            expect(mean_, number, statistics.mean);
            expect(rstd_, number, statistics.rstd);
            for (int64_t index = 0; index < width_; ++index) {
                expect(y_, number * width_ + index, result_of(settings_, group[index], statistics));
                expect(residual_out_, number * width_ + index, sum_of(group[index]));
            }
        }
    }

    Operand* y_;
    Operand* residual_out_ = nullptr;
};

// Its x is the forward pass's sum, and its mean and rstd are that x's unless they have files.
class Backward : public Norm {
  public:
    explicit Backward(Setup& setup) : Norm(setup) {
        Options& options = setup.options;
        const bool has_residual = options.flag("residual", setup.file("dresidual_out") != nullptr);
        x_ = matrix(setup, "x", has_residual ? residual_dtype_ : dtype_, Role::input, centre_);
        add_statistics(setup);
        dy_ = reusable(setup, "dy", options.dtype("out_dtype", dtype_));
        dx_ = result(setup, "dx", dtype_, dy_);
        if (options.flag("residual_out", has_residual)) {
            dresidual_out_ = addend(setup, "dresidual_out", has_residual);
        }
        if (has_residual) dresidual_ = result(setup, "dresidual", residual_dtype_, dresidual_out_);
        if (options.flag("dz", z_ != nullptr)) dz_ = result(setup, "dz", options.dtype("z_dtype", dtype_), nullptr);
        if (options.flag("dweight", weight_ != nullptr))
            dweight_ = &output(setup, "dweight", weight_dtype_, {columns_});
        if (options.flag("dbias", bias_ != nullptr)) dbias_ = &output(setup, "dbias", weight_dtype_, {columns_});

        auto args = common_args<cw_norm_backward_args>();
        args.dy = dy_->tensor();
        args.dresidual_out = tensor_of(dresidual_out_);
        args.dx = dx_->tensor();
        args.dresidual = tensor_of(dresidual_);
        args.dz = tensor_of(dz_);
        args.dweight = tensor_of(dweight_);
        args.dbias = tensor_of(dbias_);
        bind(args);
    }

  private:
    void add_statistics(Setup& setup) {
        const auto array_for = [&](const std::string& name) {
            return setup.file(name) != nullptr ? values(setup, name, CW_F32, statistic_sizes())
                                               : Array(CW_F32, statistic_sizes());
        };
        Array means = array_for("mean");
        Array rstds = array_for("rstd");
        statistics_.resize(setup.shapes_only ? 0 : means.count());
        for (int64_t number = 0; number < std::ssize(statistics_); ++number) {
            Group group(width_);
            for (int64_t index = 0; index < width_; ++index) {
                group[index].x = x_->values().at(number * width_ + index);
                group[index].z = value_of(z_, number * width_ + index);
            }
            Statistics& statistics = statistics_[number] = statistics_of(settings_, group).saved();
            if (settings_.centred && setup.file("mean") != nullptr) statistics.mean = {means.at(number), 0};
            if (setup.file("rstd") != nullptr) statistics.rstd = {rstds.at(number), 0};
            means.set(number, statistics.mean.value);
            rstds.set(number, statistics.rstd.value);
        }
        if (settings_.centred) mean_ = &add(setup, "mean", Role::input, std::move(means));
        rstd_ = &add(setup, "rstd", Role::input, std::move(rstds));
    }

    void reference() override {
        for (const int64_t number : sampled_groups()) {
            const std::vector<Gradients> gradients = gradients_of(settings_, group_at(number), statistics_[number]);
            const double scale = value_of(row_scale_, number / groups_, 1); // x is scaled already
            for (int64_t index = 0; index < width_; ++index) {
                expect(dx_, number * width_ + index, times(gradients[index].dx, scale, 0));
                expect(dresidual_, number * width_ + index, gradients[index].dresidual);
                expect(dz_, number * width_ + index, gradients[index].dz);
            }
        }

        for (const int64_t column : sample(columns_, 1000.0 * static_cast<double>(rows_))) {
            ColumnTerms sums;
            for (int64_t index = column; index < rows_ * columns_; index += columns_) {
                const ColumnTerms terms = column_terms_of(settings_, element_at(index), statistics_[index / width_]);
                sums.dweight.add(terms.dweight, sum_error(rows_));
                sums.dbias.add(terms.dbias, sum_error(rows_));
            }
            expect(dweight_, column, sums.dweight);
            expect(dbias_, column, sums.dbias);
        }
    }

    std::vector<Statistics> statistics_;
    Operand* dx_;
    Operand* dresidual_ = nullptr;
    Operand* dz_ = nullptr;
    Operand* dweight_ = nullptr;
    Operand* dbias_ = nullptr;
};

const bool registered = define<Forward>("norm") && define<Backward>("norm_backward");

} // namespace
} // namespace problems::norm
