// A x = b for tridiagonal matrices. docs/tridiagonal.md lists the keys.
//
// Every solution must have a small residual in each row, which is all that an ill-conditioned matrix allows. Where the
// matrix is dominant, and so its conditioning is known, the solution must also equal the reference's.
#include "crosswave/tridiagonal.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "problems/extremes.hpp"
#include "problems/problem.hpp"

namespace problems {
namespace {

using Number = std::complex<double>;

struct Row {
    Number lower;
    Number diagonal;
    Number upper;
};

// Rounding errors in a row, in units of the roundoff: it takes part in a leaf's steps, and then in two on each level.
double allowed_roundings(int64_t rows) { return 12 + 2 * std::log2(static_cast<double>(rows)); }

template <class Wide>
double size_of(const Wide& value) {
    return static_cast<double>(std::abs(std::real(value)) + std::abs(std::imag(value)));
}

// One matrix in a type that is wider than the problem's.
template <class Wide>
struct System {
    std::vector<Wide> lower;
    std::vector<Wide> diagonal;
    std::vector<Wide> upper;

    // Sequential elimination with row exchanges, in place. False at a zero pivot.
    bool solve(std::vector<Wide>& x) const {
        const size_t rows = diagonal.size();
        std::vector<std::array<Wide, 3>> pivot_rows(rows);
        std::array<Wide, 3> carried = {diagonal[0], upper[0], 0};
        for (size_t row = 0; row + 1 < rows; ++row) {
            std::array<Wide, 3> next = {lower[row + 1], diagonal[row + 1], upper[row + 1]};
            if (size_of(carried[0]) < size_of(next[0])) {
                std::swap(carried, next);
                std::swap(x[row], x[row + 1]);
            }
            if (carried[0] == Wide{}) return false;
            const Wide multiplier = next[0] / carried[0];
            x[row + 1] -= multiplier * x[row];
            pivot_rows[row] = carried;
            carried = {next[1] - multiplier * carried[1], next[2] - multiplier * carried[2], 0};
        }
        if (carried[0] == Wide{}) return false;
        pivot_rows.back() = carried;
        for (size_t row = rows; row-- > 0;) {
            if (row + 1 < rows) x[row] -= pivot_rows[row][1] * x[row + 1];
            if (row + 2 < rows) x[row] -= pivot_rows[row][2] * x[row + 2];
            x[row] /= pivot_rows[row][0];
        }
        return true;
    }

    [[nodiscard]] double row_size(size_t row) const {
        return size_of(lower[row]) + size_of(diagonal[row]) + size_of(upper[row]);
    }

    // Varah's bound on the condition number with rows scaled; infinite unless they are all strictly dominant.
    [[nodiscard]] double condition_bound() const {
        double bound = 0;
        for (size_t row = 0; row < diagonal.size(); ++row) {
            const auto margin =
                static_cast<double>(std::abs(diagonal[row]) - std::abs(lower[row]) - std::abs(upper[row]));
            if (!(margin > 0)) return INFINITY;
            bound = std::max(bound, row_size(row) / margin);
        }
        return bound;
    }

    [[nodiscard]] Wide product(size_t row, const std::vector<Wide>& x) const {
        return diagonal[row] * x[row] + (row > 0 ? lower[row] * x[row - 1] : Wide{}) +
               (row + 1 < x.size() ? upper[row] * x[row + 1] : Wide{});
    }
};

template <class Wide>
double largest(const std::vector<Wide>& values) {
    double size = 0;
    for (const Wide& value : values) size = std::max(size, size_of(value));
    return size;
}

template <class Wide>
bool all_finite(const std::vector<Wide>& values) {
    return std::ranges::all_of(values, [](const Wide& value) { return std::isfinite(std::abs(value)); });
}

class Tridiagonal : public Problem {
  public:
    explicit Tridiagonal(Setup& setup) : Problem(setup), args_(crosswave::make_args<cw_tridiagonal_args>()) {
        Options& options = setup.options;
        const bool in_place = options.flag("in_place");
        const std::string sides = in_place ? "x" : "b";
        const Sizes given = setup.file(sides) != nullptr ? setup.file(sides)->sizes() : Sizes{};
        const bool is_vector = given.size() == 1;
        m_ = setup.size("m", 1024, {{"d", -1}, {"dl", -1}, {"du", -1}, {sides, is_vector ? -1 : -2}});
        n_ = is_vector ? 1 : setup.size("n", 1, {{sides, -1}});
        batch_ = setup.size("batch", 1, {{sides, -3}, {"d", -2}, {"dl", -2}, {"du", -2}});
        const bool batched = options.has("batch") || batch_ != 1 || given.size() == 3;
        if (is_vector && batched) throw BadInput("a batch needs " + sides + " as [m, n] or [batch, m, n]");
        const std::string broadcast = options.choice("broadcast", {"none", "matrix", "b"});
        const std::string layout = options.choice("layout", {"columns", "rows", "interleaved"});
        args_.transpose = options.flag("transpose") ? 1 : 0;
        dtype_ = options.dtype("dtype", widest_type(setup));
        if (dtype_ != CW_F32 && dtype_ != CW_F64 && !is_complex(dtype_)) {
            throw BadInput("dtype must be f32, f64, c64 or c128");
        }

        exponent_ = static_cast<int>(std::clamp<int64_t>(options.integer("exponent", 0), -4096, 4096));
        add_diagonals(setup, batched && broadcast != "matrix" ? Sizes{batch_, m_} : Sizes{m_}, layout == "interleaved");
        const auto order = [&](const Sizes& sizes) -> Sizes {
            if (sizes.size() == 1 || layout == "rows") return {};
            if (sizes.size() == 2) return {1, 0};
            return layout == "columns" ? Sizes{0, 2, 1} : Sizes{2, 1, 0};
        };
        const Sizes single = is_vector ? Sizes{m_} : Sizes{m_, n_};
        const Sizes sizes = batched ? Sizes{batch_, m_, n_} : single;
        if (in_place) {
            b_ = x_ = &add(setup, "x", Role::updated, scaled(setup, values(setup, "x", dtype_, sizes)), order(sizes));
        } else {
            const Sizes b_sizes = broadcast == "b" || given.size() == 2 ? single : sizes;
            b_ = &add(setup, "b", Role::input, scaled(setup, values(setup, "b", dtype_, b_sizes)), order(b_sizes));
            x_ = &add(setup, "x", Role::output, Array(dtype_, sizes), order(sizes));
        }
        if (options.flag("flags"))
            singular_ = &output(setup, "singular", options.dtype("flag_dtype", CW_I32), {batch_});

        args_.dl = diagonals_[0]->tensor();
        args_.d = diagonals_[1]->tensor();
        args_.du = diagonals_[2]->tensor();
        args_.b = b_->tensor();
        args_.x = x_->tensor();
        args_.singular = tensor_of(singular_);
        bind(args_);
    }

    // The operations are those of sequential elimination with no exchanges.
    [[nodiscard]] Work work() const override {
        return {Problem::work().bytes,
                (is_complex(dtype_) ? 4 : 1) * static_cast<double>(batch_ * m_) * (3 + 5 * static_cast<double>(n_))};
    }

    std::string verify() override {
        if (std::string mismatch = Problem::verify(); !mismatch.empty()) return mismatch;
        return with_wide_type([&]<class Wide>(Wide) { return check_residuals<Wide>(); });
    }

  private:
    static cw_dtype widest_type(const Setup& setup) {
        bool complex = false;
        bool wide = false;
        for (const auto& [name, array] : setup.files) {
            complex = complex || is_complex(array.dtype());
            wide = wide || array.dtype() == CW_F64 || array.dtype() == CW_C128;
        }
        if (complex) return wide ? CW_C128 : CW_C64;
        return wide ? CW_F64 : CW_F32;
    }

    [[nodiscard]] Array scaled(const Setup& setup, Array array) const {
        if (!setup.shapes_only) Extremes{exponent_, Extremes::Fill::none, 0}.apply(array);
        return array;
    }

    Number uniform(double size) {
        const double real = random().uniform(-size, size);
        return {real, is_complex(dtype_) ? random().uniform(-size, size) : 0};
    }

    Number of_size(double least, double most) {
        const double size = random().uniform(least, most);
        if (is_complex(dtype_)) return std::polar(size, random().uniform(-3.14, 3.14));
        return random().chance(0.5) ? size : -size;
    }

    enum class Kind : uint8_t { dominant, random, scaled, hollow, poisson, helmholtz, neumann };

    // `weight` carries a coupling from one row to the next.
    Row generate(Kind kind, int64_t row, Number& weight) {
        switch (kind) {
        case Kind::dominant: return {uniform(0.3), of_size(1, 1.25), uniform(0.3)};
        case Kind::random: return {uniform(1), uniform(1), uniform(1)};
        case Kind::scaled: {
            const double scale = std::pow(10, random().uniform(-12, 12));
            return {uniform(scale), uniform(scale), uniform(scale)};
        }
        case Kind::hollow: { // couplings within pairs of rows are the stronger, which keeps an even m well conditioned
            const Number strong = of_size(1, 2);
            const Number weak = of_size(0.25, 0.75);
            return row % 2 == 0 ? Row{weak, 0, strong} : Row{strong, 0, weak};
        }
        case Kind::poisson: return {-1, 2, -1};
        case Kind::helmholtz: return {-1, 1.9, -1};
        default: { // rows sum to zero, exactly
            const Number before = row > 0 ? weight : 0;
            const auto whole = [&] { return static_cast<double>(random().integer(1, 9)); };
            weight = row + 1 < m_ ? Number{whole(), is_complex(dtype_) ? whole() : 0} : 0;
            return {-before, before + weight, -weight};
        }
        }
    }

    void add_diagonals(Setup& setup, const Sizes& sizes, bool interleaved) {
        const std::vector<std::string> kinds = {"dominant", "random",    "scaled", "hollow",
                                                "poisson",  "helmholtz", "neumann"};
        const auto kind =
            static_cast<Kind>(std::ranges::find(kinds, setup.options.choice("matrix", kinds)) - kinds.begin());
        const Sizes spoiled = setup.options.integers("singular");
        const double corner = setup.options.choice("corners", {"zero", "nan"}) == "nan" ? NAN : 0;
        Array arrays[3] = {{dtype_, sizes}, {dtype_, sizes}, {dtype_, sizes}};
        for (int64_t system = 0, index = 0; index < arrays[0].count() && !setup.shapes_only; ++system) {
            const Kind own_kind = std::ranges::count(spoiled, system) != 0 ? Kind::neumann : kind;
            Number weight;
            for (int64_t row = 0; row < m_; ++row, ++index) {
                const auto [lower, diagonal, upper] = generate(own_kind, row, weight);
                arrays[0].set_complex(index, row > 0 ? lower : corner);
                arrays[1].set_complex(index, diagonal);
                arrays[2].set_complex(index, row + 1 < m_ ? upper : corner);
            }
        }

        const char* const names[] = {"dl", "d", "du"};
        for (int which = 0; which < 3; ++which) {
            if (const Array* file = setup.file(names[which])) {
                arrays[which] =
                    values(setup, names[which], dtype_, file->sizes().size() == 2 ? Sizes{batch_, m_} : Sizes{m_});
            }
            const Sizes order = interleaved && arrays[which].sizes().size() == 2 ? Sizes{1, 0} : Sizes{};
            diagonals_[which] = &add(setup, names[which], Role::input, scaled(setup, std::move(arrays[which])), order);
        }
    }

    template <class Visit>
    std::string with_wide_type(const Visit& visit) const {
        if (dtype_ == CW_F32) return visit(double{});
        return dtype_ == CW_F64 ? visit(0.0L) : visit(std::complex<long double>{});
    }

    // `count` elements at a stride. A broadcast operand wraps round.
    template <class Wide>
    static std::vector<Wide> gather(const Array& array, int64_t first, int64_t stride, int64_t count) {
        std::vector<Wide> values(count);
        first %= array.count();
        for (int64_t index = 0; index < count; ++index) {
            if constexpr (std::is_floating_point_v<Wide>) {
                values[index] = array.at(first + index * stride);
            } else {
                values[index] = array.complex_at(first + index * stride);
            }
        }
        return values;
    }

    template <class Wide>
    [[nodiscard]] System<Wide> matrix(int64_t system) const {
        const auto diagonal = [&](int which) { return gather<Wide>(diagonals_[which]->values(), system * m_, 1, m_); };
        System<Wide> matrix{diagonal(0), diagonal(1), diagonal(2)};
        matrix.lower.front() = matrix.upper.back() = 0;
        if (args_.transpose != 0) {
            std::swap(matrix.lower, matrix.upper);
            std::ranges::rotate(matrix.lower, matrix.lower.end() - 1);
            std::ranges::rotate(matrix.upper, matrix.upper.begin() + 1);
        }
        return matrix;
    }

    // A line is one column of one system.
    [[nodiscard]] int64_t start_of(int64_t line) const { return line / n_ * m_ * n_ + line % n_; }

    [[nodiscard]] double relative_error() const {
        return allowed_roundings(m_) * (dtype_ == CW_F32 || dtype_ == CW_C64 ? 0x1p-24 : 0x1p-53);
    }

    template <class Wide>
    void expect_line(int64_t line, int64_t row_step) {
        const System<Wide> a = matrix<Wide>(line / n_);
        std::vector<Wide> x = gather<Wide>(b_->values(), start_of(line), n_, m_);
        if (!all_finite(a.lower) || !all_finite(a.diagonal) || !all_finite(a.upper)) return;
        const bool finite = all_finite(x);
        const bool regular = a.solve(x);
        if (regular && !finite) return;
        if (regular) solved_lines_.push_back(line);

        const double bound = a.condition_bound();
        const double error = std::isinf(bound) ? bound : 2 * relative_error() * bound * largest(x);
        for (int64_t row = m_ - 1; row >= 0; row -= row_step) {
            const Number value = regular ? Number(std::real(x[row]), std::imag(x[row])) : Number(NAN, NAN);
            x_->expect(start_of(line) + row * n_, value, error);
        }
    }

    template <class Wide>
    void expect_flag(int64_t system) {
        if (m_ == 0) return singular_->expect(system, 0);
        const System<Wide> a = matrix<Wide>(system);
        std::vector<Wide> zeros(m_);
        if (all_finite(a.lower) && all_finite(a.diagonal) && all_finite(a.upper)) {
            singular_->expect(system, a.solve(zeros) ? 0 : 1);
        }
    }

    void reference() override {
        const double line_cost = 100 * static_cast<double>(m_);
        const int64_t row_step = (m_ >> 20) * 2 + 1; // the residual still covers every row
        with_wide_type([&]<class Wide>(Wide) {
            for (const int64_t line : sample(m_ != 0 ? batch_ * n_ : 0, line_cost)) expect_line<Wide>(line, row_step);
            for (const int64_t system : sample(singular_ != nullptr ? batch_ : 0, line_cost)) expect_flag<Wide>(system);
            return "";
        });
    }

    template <class Wide>
    [[nodiscard]] std::string check_residuals() const {
        const Array found = x_->download();
        for (const int64_t line : solved_lines_) {
            const System<Wide> a = matrix<Wide>(line / n_);
            const std::vector<Wide> b = gather<Wide>(b_->values(), start_of(line), n_, m_);
            const std::vector<Wide> x = gather<Wide>(found, start_of(line), n_, m_);
            const double error = all_finite(x) ? relative_error() * largest(x) : NAN;
            for (int64_t row = 0; row < m_; ++row) {
                const double residual = size_of(b[row] - a.product(row, x));
                if (residual <= error * a.row_size(row)) continue;
                std::ostringstream text;
                text << "system " << line / n_ << ", column " << line % n_ << " leaves a residual of " << residual
                     << " in row " << row << ", over " << error * a.row_size(row);
                return text.str();
            }
        }
        return "";
    }

    cw_tridiagonal_args args_;
    cw_dtype dtype_;
    int exponent_;
    int64_t batch_;
    int64_t m_;
    int64_t n_;
    const Operand* diagonals_[3] = {};
    const Operand* b_;
    Operand* x_;
    Operand* singular_ = nullptr;
    std::vector<int64_t> solved_lines_;
};

const bool registered = define<Tridiagonal>("tridiagonal");

} // namespace
} // namespace problems
