// Quantised weights in each stored format: packing, the way back, and d = activation(a W + bias).
// docs/quant.md lists the keys.
#include <numeric>

#include "crosswave/quant.h"
#include "problems/activation.hpp"
#include "problems/dot.hpp"
#include "problems/problem.hpp"

namespace problems {
namespace {

// Makes the stored tensors, and reads them as the formats' definitions say.
class StoredWeights : public Problem {
  protected:
    explicit StoredWeights(Setup& setup) : Problem(setup), packing_(crosswave::make_args<cw_pack_weights_args>()) {
        Options& options = setup.options;
        const std::vector<std::string> formats = {"plain", "gptq", "gptq_v2", "awq", "pk_i4", "gptq_per_field"};
        const std::string format =
            options.choice("format", {"gptq", "plain", "gptq_v2", "awq", "pk_i4", "gptq_per_field", "signed"});
        is_signed_ = format == "signed";
        packing_.format = is_signed_ ? 0 : static_cast<int>(std::ranges::find(formats, format) - formats.begin());
        packing_.k = k_ = setup.size("k", 256, {{"a", 1}, {"g_idx", 0}});
        n_ = setup.size("n", 128, {{"scales", 1}});
        packing_.bits = std::stoi(options.choice("bits", {"4", "8"}));
        packing_.group_size = std::stoi(options.choice("group_size", {"128", "64", "32", "0"}));
        packing_.dtype = options.dtype("dtype", CW_BF16);
        const int64_t size = packing_.group_size;
        groups_ = setup.size("groups", size == 0 ? 1 : (k_ + size - 1) / size, {{"scales", 0}});

        const auto words = [&](int64_t fields) { return (fields * packing_.bits + 31) / 32; };
        const bool is_plain = packing_.format == CW_WEIGHTS_PLAIN;
        const cw_dtype type = is_signed_ ? CW_I8 : (is_plain || format == "pk_i4" ? CW_U8 : CW_I32);
        Sizes sizes = {is_plain ? k_ : words(k_), n_};
        if (format == "awq") sizes = {k_, words(n_)};
        if (format == "pk_i4") sizes = {(k_ + 1) / 2, n_};
        qweight_ = &codes(setup, "qweight", type, sizes);
        const double largest_scale = 2.0 / (1 << packing_.bits);
        const cw_dtype scales_type = options.dtype("scales_dtype", packing_.dtype);
        scales_ = setup.file("qweight") != nullptr
                      ? &optional_input(setup, "scales", scales_type, {groups_, n_}, 1)
                      : &input(setup, "scales", scales_type, {groups_, n_}, largest_scale / 4, largest_scale);
        if (options.flag("zeros", has_files() ? setup.file("zeros") != nullptr : format != "pk_i4")) {
            zeros_ = &codes(setup, "zeros", type, {groups_, is_plain ? n_ : words(n_)});
        }
        if (options.flag("act_order", setup.file("g_idx") != nullptr)) {
            g_idx_ = &add(setup, "g_idx", Role::input,
                          setup.file("g_idx") != nullptr || setup.shapes_only ? values(setup, "g_idx", CW_I32, {k_})
                                                                              : shuffled_groups());
        }
        if (!setup.shapes_only) assign_groups();

        packing_.qweight = qweight_->tensor();
        packing_.scales = scales_->tensor();
        packing_.zeros = tensor_of(zeros_);
        packing_.g_idx = tensor_of(g_idx_);
        crosswave::check(cw_pack_weights_describe(handle(), &packing_, &descriptor_));
    }

    // For the operations that start from packed bytes.
    cw_tensor pack_now(const Setup& setup) {
        if (setup.shapes_only) return crosswave::tensor(nullptr, CW_U8, {descriptor_.bytes});
        packed_.emplace(handle(), descriptor_.bytes);
        packing_.packed = crosswave::tensor(packed_->data(), CW_U8, {descriptor_.bytes});
        crosswave::check(cw_fill(handle(), packed_->data(), poison, packed_->bytes(), nullptr));
        crosswave::run(handle(), packing_);
        crosswave::check(cw_stream_synchronize(handle(), nullptr));
        return packing_.packed;
    }

    // Negative for a row that is left out.
    [[nodiscard]] int64_t group_of(int64_t row) const { return row_groups_[row]; }

    [[nodiscard]] int code(int64_t row, int64_t column) const {
        const Array& stored = qweight_->values();
        const int fields = 32 / packing_.bits;
        if (packing_.format == CW_WEIGHTS_PK_I4) return field(stored, row / 2, column, row % 2 == 0 ? 1 : 0);
        if (packing_.format == CW_WEIGHTS_PLAIN || packing_.format == CW_WEIGHTS_AWQ)
            return along_row(stored, row, column);
        return field(stored, row / fields, column, row % fields);
    }

    [[nodiscard]] int zero_point(int64_t group, int64_t column) const {
        if (zeros_ == nullptr) return 1 << (packing_.bits - 1);
        const int codes = 1 << packing_.bits;
        const int stored = along_row(zeros_->values(), group, column);
        if (packing_.format == CW_WEIGHTS_GPTQ_PER_FIELD) return (stored + 1) % codes;
        if (packing_.format != CW_WEIGHTS_GPTQ) return stored;
        int carry = 0; // 1 is added to each field of the word, by long addition
        for (int64_t lower = column - column % (32 / packing_.bits); lower < column; ++lower) {
            carry = (along_row(zeros_->values(), group, lower) + 1 + carry) / codes;
        }
        return (stored + 1 + carry) % codes;
    }

    [[nodiscard]] double scale(int64_t group, int64_t column) const {
        return round_to(packing_.dtype, scales_->values().at(group * n_ + column));
    }

    [[nodiscard]] double weight(int64_t row, int64_t column) const {
        const int64_t group = group_of(row);
        if (group < 0) return 0;
        return round_to(packing_.dtype, scale(group, column) * (code(row, column) - zero_point(group, column)));
    }

    cw_pack_weights_args packing_;
    cw_packed_weights descriptor_{};
    int64_t k_;
    int64_t n_;
    int64_t groups_;

  private:
    Operand& codes(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& sizes) {
        if (setup.file(name) != nullptr || setup.shapes_only) return input(setup, name, dtype, sizes);
        Array array(dtype, sizes);
        const int64_t count = int64_t{1} << packing_.bits;
        const int64_t least = is_signed_ ? -count / 2 : 0;
        for (int64_t index = 0; index < array.count(); ++index) {
            array.set_integer(index, packing_.format == CW_WEIGHTS_PLAIN ? random().integer(least, least + count - 1)
                                                                         : static_cast<int64_t>(random().bits()));
        }
        return add(setup, name, Role::input, std::move(array));
    }

    // With more groups than k needs, they come out unevenly filled, as in a shard of a larger layer.
    Array shuffled_groups() {
        std::vector<int64_t> places(std::max(groups_ * packing_.group_size, k_));
        std::iota(places.begin(), places.end(), 0);
        Array groups(CW_I32, {k_});
        for (int64_t row = 0; row < k_; ++row) {
            std::swap(places[row], places[random().integer(row, std::ssize(places) - 1)]);
            groups.set_integer(row, places[row] / std::max(packing_.group_size, 1));
        }
        return groups;
    }

    void assign_groups() {
        std::vector<int> members(groups_);
        for (int64_t row = 0; row < k_; ++row) {
            int64_t group = packing_.group_size == 0 ? 0 : row / packing_.group_size;
            if (g_idx_ != nullptr) {
                group = g_idx_->values().integer_at(row);
                if (group < 0 || group >= groups_ || ++members[group] > packing_.group_size) group = -1;
            }
            row_groups_.push_back(group);
        }
    }

    [[nodiscard]] int field(const Array& array, int64_t row, int64_t column, int64_t position) const {
        const auto word = static_cast<uint32_t>(array.integer_at(row * array.sizes()[1] + column));
        return static_cast<int>((word >> position * packing_.bits) % (1U << packing_.bits));
    }

    [[nodiscard]] int along_row(const Array& array, int64_t row, int64_t column) const {
        if (packing_.format == CW_WEIGHTS_PLAIN) {
            return static_cast<int>(array.integer_at(row * n_ + column)) + (is_signed_ ? 1 << (packing_.bits - 1) : 0);
        }
        const int fields = 32 / packing_.bits;
        constexpr int awq_columns[] = {0, 2, 4, 6, 1, 3, 5, 7};
        const int64_t position = packing_.format == CW_WEIGHTS_AWQ
                                     ? std::ranges::find(awq_columns, column % 8) - std::begin(awq_columns)
                                     : column % fields;
        return field(array, row, column / fields, position);
    }

    bool is_signed_;
    const Operand* qweight_;
    const Operand* scales_;
    const Operand* zeros_ = nullptr;
    const Operand* g_idx_ = nullptr;
    std::vector<int64_t> row_groups_;
    std::optional<crosswave::Buffer> packed_;
};

class PackWeights : public StoredWeights {
  public:
    explicit PackWeights(Setup& setup) : StoredWeights(setup) {
        Operand& packed = output(setup, "packed", CW_U8, {descriptor_.bytes});
        packed.allow_unwritten();
        packing_.packed = packed.tensor();
        packing_.skipped = output(setup, "skipped", CW_I32, {}).tensor();
        packing_.bad_count = add(setup, "bad_count", Role::updated, integers(CW_I64, {earlier_count})).tensor();
        bind(packing_);
    }

    // The bytes are opaque, so they are judged by what they unpack to.
    std::string verify() override {
        if (std::string problem = Problem::verify(); !problem.empty()) return problem;
        const crosswave::Buffer weights(handle(), k_ * n_ * sizeof(float));
        auto args = crosswave::make_args<cw_unpack_weights_args>();
        args.descriptor = descriptor_;
        args.packed = packing_.packed;
        args.weights = crosswave::tensor(weights.data(), CW_F32, {k_, n_});
        crosswave::run(handle(), args);
        const std::vector<float> found = weights.download<float>();
        for (const int64_t index : sample(k_ * n_, 200)) {
            if (group_of(index / n_) >= 0 && found[index] != weight(index / n_, index % n_)) {
                return "weight " + to_text({index / n_, index % n_}) + " unpacks wrongly";
            }
        }
        return "";
    }

  private:
    static constexpr int64_t earlier_count = 1000;

    void reference() override {
        double skipped = 0;
        for (int64_t row = 0; row < k_; ++row) skipped += group_of(row) < 0 ? 1 : 0;
        operand("skipped").expect(0, skipped);
        operand("bad_count").expect(0, earlier_count + skipped);
    }
};

class UnpackWeights : public StoredWeights {
  public:
    explicit UnpackWeights(Setup& setup) : StoredWeights(setup) {
        auto args = crosswave::make_args<cw_unpack_weights_args>();
        args.descriptor = descriptor_;
        args.packed = pack_now(setup);
        args.weights = output(setup, "weights", setup.options.dtype("out_dtype", packing_.dtype), {k_, n_}).tensor();
        args.qweight = output(setup, "plain_qweight", CW_U8, {k_, n_}).tensor();
        args.scales = output(setup, "plain_scales", CW_F32, {groups_, n_}).tensor();
        args.zeros = output(setup, "plain_zeros", CW_U8, {groups_, n_}).tensor();
        args.g_idx = output(setup, "plain_g_idx", CW_I32, {k_}).tensor();
        bind(args);
    }

  private:
    void reference() override {
        for (const int64_t index : sample(k_ * n_, 500)) {
            operand("weights").expect(index, weight(index / n_, index % n_));
            operand("plain_qweight").expect(index, code(index / n_, index % n_));
        }
        for (const int64_t index : sample(groups_ * n_, 500)) {
            operand("plain_scales").expect(index, scale(index / n_, index % n_));
            operand("plain_zeros").expect(index, zero_point(index / n_, index % n_));
        }
        for (int64_t row = 0; row < k_; ++row) operand("plain_g_idx").expect(row, static_cast<double>(group_of(row)));
    }
};

class WeightOnlyGemm : public StoredWeights {
  public:
    explicit WeightOnlyGemm(Setup& setup)
        : StoredWeights(setup), args_(crosswave::make_args<cw_weight_only_gemm_args>()) {
        Options& options = setup.options;
        m_ = setup.size("m", 16, {{"a", 0}});
        const cw_dtype out = options.dtype("out_dtype", packing_.dtype);
        a_ = &input(setup, "a", packing_.dtype, {m_, k_});
        if (options.flag("bias", setup.file("bias") != nullptr)) bias_ = &optional_input(setup, "bias", out, {n_}, 0);
        d_ = &output(setup, "d", out, {m_, n_});

        args_.descriptor = descriptor_;
        args_.packed = pack_now(setup);
        args_.a = a_->tensor();
        args_.bias = tensor_of(bias_);
        args_.d = d_->tensor();
        args_.activation = activation_from(options);
        bind(args_);
    }

    [[nodiscard]] Work work() const override {
        return {Problem::work().bytes, 2.0 * static_cast<double>(m_ * n_) * static_cast<double>(k_)};
    }

  private:
    void reference() override {
        const std::vector<float> a = a_->values().floats();
        const double smallest = smallest_kept(handle(), packing_.dtype);
        const auto depth = static_cast<double>(k_);
        const std::vector<int64_t> rows = sample(m_, depth * 500);
        std::vector<double> weights(k_);
        for (const int64_t column : sample(n_, depth * (400 + 4 * static_cast<double>(rows.size())))) {
            for (int64_t term = 0; term < k_; ++term) weights[term] = weight(term, column);
            const double bias = bias_ != nullptr ? bias_->values().at(column) : 0;
            for (const int64_t row : rows) {
                Dot dot;
                for (int64_t term = 0; term < k_; ++term) dot.add(a[row * k_ + term], weights[term], smallest);
                const double error = dot.error(k_) + 0x1p-22 * (std::abs(dot.sum) + std::abs(bias));
                d_->expect(row * n_ + column, activate(args_.activation, dot.sum + bias),
                           activation_error(args_.activation, dot.sum + bias, error));
            }
        }
    }

    cw_weight_only_gemm_args args_;
    int64_t m_;
    const Operand* a_;
    const Operand* bias_ = nullptr;
    Operand* d_;
};

const bool registered = define<PackWeights>("pack_weights") && define<UnpackWeights>("unpack_weights") &&
                        define<WeightOnlyGemm>("weight_only_gemm");

} // namespace
} // namespace problems
