// The forward and the backward problem, each with its reference.
#include <algorithm>
#include <array>

#include "problems/attention/attention.hpp"

namespace problems::attention {
namespace {

class Forward : public Attention {
  public:
    explicit Forward(Setup& setup) : Attention(setup) {
        o_ = &output_of(setup, "o", queries_, args_.q.dtype, sizes_of(queries_, value_size_));
        if (setup.options.flag("lse", true)) lse_ = &output_of(setup, "lse", queries_, CW_F32, sizes_of(queries_));
        args_.o = o_->tensor();
        args_.lse = tensor_of(lse_);
        bind(args_);
    }

    [[nodiscard]] Work work() const override {
        double bytes = Problem::work().bytes + cache_bytes();
        for (const Operand& each : operands())
            bytes -= each.name() == "k" || each.name() == "v" ? static_cast<double>(each.values().byte_count()) : 0;
        return {bytes, 2 * visible_scores() * static_cast<double>(size_ + value_size_)};
    }

  private:
    void reference() override {
        widen_inputs();
        expect_bad_count();
        const auto operations = static_cast<double>(keys_.longest * (2 * size_ + 4 * value_size_ + 50));
        for_sampled_rows(queries_, &Position::query, operations, [&](Position at) {
            const std::vector<Value> row_scores = scores(at);
            const RowSoftmax softmax(row_scores);
            WeightedSum sum = weighted_sum(value_size_);
            double gain = 1; // dropout's, which comes after P is rounded
            for (at.key = 0; at.key < keys_.of(at.batch).length; ++at.key) {
                if (row_scores[at.key].value == -INFINITY) continue;
                const Value probability = softmax.probability(at.key, row_scores[at.key]);
                const double factor = kept(at) != 0 ? softmax.total() : 0;
                gain = std::max(gain, kept(at));
                sum.add(probability.value * factor, probability.error * factor, v_row(at));
            }
            const int64_t row = queries_.row(at.batch, at.head, at.query);
            sum.expect(*o_, row * value_size_, softmax.total() == 0 ? 0 : gain / softmax.total());
            const Value lse = softmax.log_sum_exp();
            if (lse_ != nullptr) lse_->expect(row, lse.value, lse.error);
        });
    }

    Operand* o_;
    Operand* lse_ = nullptr;
};

// Its inputs o and lse come from the library's forward pass, and the reference takes them as given.
class Backward : public Attention {
  public:
    explicit Backward(Setup& setup) : Attention(setup) {
        const cw_dtype dtype = args_.q.dtype;
        auto args = forward_arguments();
        add_forward_results(setup);
        args.o = operand("o").tensor();
        args.lse = operand("lse").tensor();
        args.d_o = input(setup, "d_o", dtype, sizes_of(queries_, value_size_)).tensor();
        args.dq = output_of(setup, "dq", queries_, dtype, sizes_of(queries_, size_)).tensor();
        args.dk = output_of(setup, "dk", keys_, dtype, sizes_of(keys_, size_)).tensor();
        args.dv = output_of(setup, "dv", keys_, dtype, sizes_of(keys_, value_size_)).tensor();
        if (bias_ != nullptr && setup.options.flag("dbias", args_.bias.dtype != CW_BOOL)) {
            dbias_ =
                &output(setup, "dbias", setup.options.dtype("dbias_dtype", args_.bias.dtype), bias_->values().sizes());
        }
        if (setup.options.flag("d_lse", setup.file("d_lse") != nullptr))
            d_lse_ = &optional_input(setup, "d_lse", CW_F32, sizes_of(queries_), 0);
        args.d_lse = tensor_of(d_lse_);
        args.dbias = tensor_of(dbias_);
        if (sinks_ != nullptr && setup.options.flag("dsinks", true))
            dsinks_ = &output(setup, "dsinks", CW_F32, {queries_.heads});
        args.dsinks = tensor_of(dsinks_);
        args.allow_atomics = setup.options.flag("atomics") ? 1 : 0;
        bind(args);
    }

    [[nodiscard]] Work work() const override {
        return {Problem::work().bytes, 2 * visible_scores() * static_cast<double>(3 * size_ + 2 * value_size_)};
    }

  private:
    struct Terms {
        Value dropped;  // P after dropout
        Value gradient; // dS
        Value uncapped; // that of the product before any cap
    };

    [[nodiscard]] cw_attention_backward_args forward_arguments() const {
        auto args = crosswave::make_args<cw_attention_backward_args>();
        const auto shared = [](auto& of) {
            return std::tie(of.q, of.k, of.v, of.bias, of.alibi_slopes, of.query_starts, of.key_starts,
                            of.query_lengths, of.key_lengths, of.max_queries, of.max_keys, of.window_left,
                            of.window_right, of.diagonal, of.scale, of.dropout, of.seed, of.offset, of.device_seed,
                            of.device_offset, of.bad_count, of.softcap, of.sinks);
        };
        shared(args) = shared(args_);
        return args;
    }

    void run_forward(Array& o, Array& lse) const {
        const crosswave::Buffer o_memory(handle(), o.byte_count());
        const crosswave::Buffer lse_memory(handle(), lse.byte_count());
        crosswave::check(cw_fill(handle(), o_memory.data(), poison, o.byte_count(), nullptr));
        crosswave::check(cw_fill(handle(), lse_memory.data(), poison, lse.byte_count(), nullptr));
        cw_attention_args args = args_;
        args.bad_count = {};
        args.o = crosswave::tensor(o_memory.data(), o.dtype(), o.sizes());
        args.lse = crosswave::tensor(lse_memory.data(), CW_F32, lse.sizes());
        const crosswave::Buffer workspace(handle(), crosswave::workspace_size(handle(), args));
        crosswave::run(handle(), args, workspace);
        crosswave::check(cw_copy(handle(), o.bytes(), o_memory.data(), o.byte_count(), nullptr));
        crosswave::check(cw_copy(handle(), lse.bytes(), lse_memory.data(), lse.byte_count(), nullptr));
        crosswave::check(cw_stream_synchronize(handle(), nullptr));
    }

    void add_forward_results(Setup& setup) {
        Array o(args_.q.dtype, sizes_of(queries_, value_size_));
        Array lse(CW_F32, sizes_of(queries_));
        if (!setup.shapes_only) run_forward(o, lse);
        o_operand_ = &add(setup, "o", Role::input,
                          setup.file("o") != nullptr ? values(setup, "o", o.dtype(), o.sizes()) : std::move(o));
        lse_ = &add(setup, "lse", Role::input,
                    setup.file("lse") != nullptr ? values(setup, "lse", CW_F32, lse.sizes()) : std::move(lse));
    }

    [[nodiscard]] const float* d_o_row(const Position& at) const {
        return d_o_.data() + queries_.row(at.batch, at.head, at.query) * value_size_;
    }

    // A coarse lse does not determine P, so there P is the softmax itself, unless the lse covers more keys.
    Value probability(const Position& at, const Value& score, double lse) {
        if (std::abs(lse) > coarse_score) {
            const std::array<int64_t, 3> row = {at.batch, at.head, at.query};
            if (!softmaxes_.contains(row)) softmaxes_.emplace(row, scores(at));
            const RowSoftmax& softmax = softmaxes_.at(row);
            if (const Value own = softmax.log_sum_exp(); lse <= own.value + own.error) {
                const Value found = softmax.probability(at.key, score);
                return {found.value, found.error + 0x1p-19 * (found.value + found.error)};
            }
        }
        const double value = std::exp(score.value - lse);
        return {value, std::exp(score.value - lse + score.error + 0x1p-21 * (1 + std::abs(lse))) - value};
    }

    std::optional<Terms> terms(const Position& at) {
        const Value raw = score(at);
        if (!is_in_band(at)) return std::nullopt;
        const int64_t row = queries_.row(at.batch, at.head, at.query);
        if (raw.value == -INFINITY) {
            // A bias hides a score by a weight of 0, and that times an output that has overflowed has no value.
            if (std::isfinite(dot(d_o_row(at), o_.data() + row * value_size_, value_size_).value)) return std::nullopt;
            return Terms{{0, 0}, {0, INFINITY}, {0, INFINITY}};
        }
        Value p = probability(at, raw, lse_->values().at(row));
        p.error += std::min(p.value, 0x1p-125); // the exponential gives no subnormals
        const double gain = kept(at);
        const Value product = dot(d_o_row(at), v_row(at), value_size_);
        const Value delta = dot(d_o_row(at), o_.data() + row * value_size_, value_size_);
        const double d_lse = d_lse_ != nullptr ? d_lse_->values().at(row) : 0;
        const Value factor{gain * product.value - delta.value + d_lse,
                           gain * product.error + delta.error + 0x1p-22 * std::abs(d_lse)};
        const Value gradient = times(p, factor);
        return Terms{{p.value * gain, p.error * gain},
                     gradient,
                     args_.softcap == 0 ? gradient : times(gradient, cap_slope(at, lse_->values().at(row)))};
    }

    static Value times(const Value& first, const Value& second) {
        return {first.value * second.value,
                first.error * std::abs(second.value) + (std::abs(first.value) + first.error) * second.error};
    }

    // A sink is a key whose value is zero.
    void expect_dsink(Position at) {
        Value sum{0, 0};
        for (at.batch = 0; at.batch < batches_; ++at.batch) {
            at.key = keys_.of(at.batch).length;
            for (at.query = 0; at.query < queries_.of(at.batch).length; ++at.query) {
                const int64_t row = queries_.row(at.batch, at.head, at.query);
                const double sink = sinks_->values().at(at.head);
                if (sink == -INFINITY) continue;
                Value p = probability(at, {sink, 0x1p-21 * (1 + std::abs(sink))}, lse_->values().at(row));
                p.error += std::min(p.value, 0x1p-125);
                const Value delta = dot(d_o_row(at), o_.data() + row * value_size_, value_size_);
                const double d_lse = d_lse_ != nullptr ? d_lse_->values().at(row) : 0;
                const Value term = times(p, {d_lse - delta.value, delta.error + 0x1p-22 * std::abs(d_lse)});
                sum = {sum.value + term.value, sum.error + term.error + 0x1p-20 * std::abs(term.value) + 0x1p-140};
            }
        }
        std::isfinite(sum.error) ? dsinks_->expect(at.head, sum.value, sum.error) : dsinks_->allow_unwritten();
    }

    void reference() override {
        widen_inputs();
        expect_bad_count();
        o_ = o_operand_->values().floats();
        d_o_ = operand("d_o").values().floats();
        const auto operations = static_cast<double>(10 * (size_ + value_size_) + 200);
        for_sampled_rows(queries_, &Position::query, operations * static_cast<double>(keys_.longest),
                         [&](Position at) { expect_dq(at); });
        for_sampled_rows(keys_, &Position::key, operations * static_cast<double>(queries_.longest * group_),
                         [&](Position at) { expect_dk_and_dv(at); });
        for (int64_t head = 0; dsinks_ != nullptr && head < queries_.heads; ++head) expect_dsink({0, head, 0, 0});
        if (dbias_ == nullptr || dbias_->values().count() == 0) return;
        const auto scores = static_cast<double>(batches_ * queries_.heads * queries_.longest * keys_.longest);
        const int64_t count = dbias_->values().count();
        for (const int64_t index : sample(count, 4 * operations * scores / static_cast<double>(count)))
            expect_dbias(index);
    }

    void expect_dq(Position at) {
        WeightedSum dq = weighted_sum(size_);
        for (at.key = 0; at.key < keys_.longest; ++at.key) {
            if (const auto found = terms(at)) dq.add(found->uncapped.value, found->uncapped.error, k_row(at));
        }
        dq.expect(operand("dq"), queries_.row(at.batch, at.head, at.query) * size_, scale_);
    }

    void expect_dk_and_dv(Position at) {
        const int64_t key_head = at.head;
        WeightedSum dk = weighted_sum(size_);
        WeightedSum dv = weighted_sum(value_size_);
        // The gain is applied after the sum, so P is rounded without it.
        const double gain = args_.dropout == 1 ? 1 : 1 / (1 - double{args_.dropout});
        for (at.head = key_head * group_; at.head < (key_head + 1) * group_; ++at.head) {
            for (at.query = 0; at.query < queries_.longest; ++at.query) {
                const auto found = terms(at);
                if (!found) continue;
                dk.add(found->uncapped.value, found->uncapped.error, q_row(at));
                dv.add(found->dropped.value / gain, found->dropped.error / gain, d_o_row(at));
            }
        }
        const int64_t row = keys_.row(at.batch, key_head, at.key);
        dk.expect(operand("dk"), row * size_, scale_);
        dv.expect(operand("dv"), row * value_size_, gain);
    }

    // Where nothing is visible the error allowed is 0.
    void expect_dbias(int64_t index) {
        Sizes sizes = dbias_->values().sizes();
        sizes.insert(sizes.begin(), 4 - sizes.size(), 1);
        const Position first{index / sizes[3] / sizes[2] / sizes[1], index / sizes[3] / sizes[2] % sizes[1],
                             index / sizes[3] % sizes[2], index % sizes[3]};
        Position at = first;
        Value sum{0, 0};
        // A step of an axis's own size leaves it at once, unless that is 1.
        for (at.batch = first.batch; at.batch < batches_; at.batch += sizes[0]) {
            for (at.head = first.head; at.head < queries_.heads; at.head += sizes[1]) {
                for (at.query = first.query; at.query < queries_.longest; at.query += sizes[2]) {
                    for (at.key = first.key; at.key < keys_.longest; at.key += sizes[3]) {
                        const auto found = terms(at);
                        if (!found) continue;
                        sum.value += found->gradient.value;
                        sum.error += found->gradient.error + 0x1p-21 * std::abs(found->gradient.value) + 0x1p-120;
                    }
                }
            }
        }
        dbias_->expect(index, sum.value, sum.error);
    }

    const Operand* o_operand_ = nullptr;
    const Operand* lse_ = nullptr;
    const Operand* d_lse_ = nullptr;
    Operand* dbias_ = nullptr;
    Operand* dsinks_ = nullptr;
    std::map<std::array<int64_t, 3>, RowSoftmax> softmaxes_;
    std::vector<float> o_;
    std::vector<float> d_o_;
};

const bool forward_registered = define<Forward>("attention");
const bool backward_registered = define<Backward>("attention_backward");

} // namespace
} // namespace problems::attention
