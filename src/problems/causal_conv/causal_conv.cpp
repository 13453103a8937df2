// The causal convolution: forward, backward and update. docs/causal_conv.md lists the keys.
#include "problems/causal_conv/formula.hpp"
#include "problems/sequences.hpp"

namespace problems::causal_conv {
namespace {

// What all three have.
class Convolution : public SequenceProblem {
  protected:
    Convolution(Setup& setup, int64_t default_length) : SequenceProblem(setup) {
        Options& options = setup.options;
        batch_ = setup.size("batch", options.has("sequence_starts") ? 1 : 2, {{"x", 0}});
        channels_ = setup.size("channels", 64, {{"x", 1}, {"weight", 0}});
        length_ = setup.size("length", default_length, {{"x", 2}});
        width_ = setup.size("width", 4, {{"weight", 1}});
        if (width_ == 0) throw BadInput("width must not be 0");
        history_ = setup.size("history", width_ - 1, {{"initial_state", 2}, {"state", 2}});
        dtype_ = setup.float_type(CW_BF16, {"x"});
        weight_dtype_ = options.dtype("weight_dtype", dtype_);
        state_dtype_ = options.dtype("state_dtype", dtype_);
        index_dtype_ = options.dtype("index_dtype", CW_I32);
        order_ = options.choice("layout", {"time", "channels"}) == "time" ? Sizes{0, 1, 2} : Sizes{0, 2, 1};
        activation_ = activation_from(options);
        padding_slot_ = options.integer("padding_slot", -1);
        in_place_ = options.flag("in_place");
        weight_ = &input(setup, "weight", weight_dtype_, {channels_, width_});
        if (options.flag("bias", !has_files() || setup.file("bias") != nullptr)) {
            bias_ = &optional_input(setup, "bias", weight_dtype_, {channels_}, 0);
        }
    }

    // In the problem's layout.
    Operand* signal(Setup& setup, const std::string& name, Role role, cw_dtype dtype, const Sizes& sizes) {
        return &add(setup, name, role,
                    role == Role::output ? Array(dtype, sizes) : bulk_values(setup, name, dtype, sizes, -2, 2), order_);
    }

    Operand* tokens(Setup& setup, const std::string& name, Role role) {
        return signal(setup, name, role, dtype_, {batch_, channels_, length_});
    }

    Operand* states(Setup& setup, const std::string& name, Role role, int64_t count) {
        const Sizes sizes = {count, channels_, history_};
        const bool is_optional = name != "state";
        if (is_optional && is_neutral(setup, name)) return &add(setup, name, role, Array(state_dtype_, sizes), order_);
        return signal(setup, name, role, state_dtype_, sizes);
    }

    // From the file, or from the key's list; null if there is neither.
    const Operand* listed(Setup& setup, const std::string& name, cw_dtype dtype) {
        add_list(setup, name, dtype);
        return find(name);
    }

    void add_slots(Setup& setup, int64_t sequences) {
        slots_ = setup.size("slots", sequences, {{"initial_state", 0}, {"state", 0}});
        state_slots_ = listed(setup, "state_slots", index_dtype_);
    }

    // Negative if the sequence is skipped.
    [[nodiscard]] int64_t slot_of(int64_t sequence, bool has_pool) const {
        if (state_slots_ == nullptr) return sequence;
        const int64_t slot = state_slots_->values().integer_at(sequence);
        return slot == padding_slot_ || (has_pool && slot >= slots_) ? -1 : slot;
    }

    template <class Args>
    [[nodiscard]] Args common_args() const {
        auto args = crosswave::make_args<Args>();
        args.x = x_->tensor();
        args.weight = weight_->tensor();
        args.bias = tensor_of(bias_);
        args.state_slots = tensor_of(state_slots_);
        args.padding_slot = padding_slot_;
        args.activation = activation_;
        return args;
    }

    static std::vector<double> slice(const Operand* operand, int64_t first, int64_t count) {
        std::vector<double> values(count);
        for (int64_t index = 0; index < count; ++index) values[index] = value_of(operand, first + index);
        return values;
    }

    [[nodiscard]] int64_t token_index(int64_t batch, int64_t channel, int64_t token) const {
        return (batch * channels_ + channel) * length_ + token;
    }

    [[nodiscard]] int64_t state_index(int64_t slot, int64_t channel) const {
        return (slot * channels_ + channel) * history_;
    }

    [[nodiscard]] Line line_of(int64_t channel, std::vector<double> state, int64_t first, int64_t count) const {
        const std::vector<double> x = slice(x_, first, count);
        state.insert(state.end(), x.begin(), x.end());
        return {slice(weight_, channel * width_, width_), value_of(bias_, channel), activation_, history_, state};
    }

    std::vector<int64_t> sampled_channels() {
        return sample(channels_,
                      250.0 * static_cast<double>(std::max<int64_t>(width_, 4) * batch_ * (length_ + history_)));
    }

    // Slots that no sequence has must keep their values.
    void expect_states(Operand* pool, int64_t channel, const std::map<int64_t, std::vector<double>>& written) const {
        for (int64_t slot = 0; slot < slots_; ++slot) {
            const int64_t first = state_index(slot, channel);
            const auto found = written.find(slot);
            const std::vector<double> values = found != written.end() ? found->second : slice(pool, first, history_);
            for (int64_t entry = 0; entry < history_; ++entry) pool->expect(first + entry, values[entry]);
        }
    }

    int64_t batch_;
    int64_t channels_;
    int64_t length_;
    int64_t width_;
    int64_t history_;
    int64_t slots_ = 0;
    int64_t padding_slot_;
    cw_dtype dtype_;
    cw_dtype weight_dtype_;
    cw_dtype state_dtype_;
    cw_dtype index_dtype_;
    Sizes order_;
    cw_activation activation_;
    bool in_place_;
    Operand* x_ = nullptr;
    const Operand* weight_;
    const Operand* bias_ = nullptr;
    const Operand* state_slots_ = nullptr;
};

// And what the forward and backward passes have.
class Pass : public Convolution {
  protected:
    struct Sequence {
        int64_t index;
        int64_t batch;
        int64_t begin;
        int64_t end;
        int64_t slot;
        bool has_initial_state;
    };

    Pass(Setup& setup, bool updates_state) : Convolution(setup, 128) {
        x_ = tokens(setup, "x", Role::input);
        lengths_ = listed(setup, "lengths", index_dtype_);
        starts_ = listed(setup, "sequence_starts", index_dtype_);
        add_ids(setup);
        sequences_ = starts_ != nullptr ? starts_->values().count() - 1 : batch_;
        add_slots(setup, sequences_);
        has_initial_state_ = listed(setup, "has_initial_state", CW_BOOL);
        if (setup.options.flag("initial_state", setup.file("initial_state") != nullptr)) {
            initial_state_ =
                states(setup, "initial_state", updates_state && in_place_ ? Role::updated : Role::input, slots_);
        }
    }

    template <class Args>
    [[nodiscard]] Args pass_args() const {
        auto args = common_args<Args>();
        args.lengths = tensor_of(lengths_);
        args.sequence_starts = tensor_of(starts_);
        args.sequence_ids = tensor_of(ids_);
        args.initial_state = tensor_of(initial_state_);
        args.has_initial_state = tensor_of(has_initial_state_);
        return args;
    }

    // Those that are not skipped.
    [[nodiscard]] std::vector<Sequence> live_sequences(bool has_pool) const {
        const auto token = [&](const Operand* list, int64_t index) {
            return std::clamp<int64_t>(list->values().integer_at(index), 0, length_);
        };
        std::vector<Sequence> live;
        for (int64_t index = 0; index < sequences_; ++index) {
            Sequence sequence{index,
                              index,
                              0,
                              lengths_ != nullptr ? token(lengths_, index) : length_,
                              slot_of(index, has_pool),
                              initial_state_ != nullptr && value_of(has_initial_state_, index, 1) != 0};
            if (starts_ != nullptr) {
                sequence.batch = 0;
                sequence.begin = token(starts_, index);
                sequence.end = std::max(sequence.begin, token(starts_, index + 1));
            }
            if (sequence.slot >= 0) live.push_back(sequence);
        }
        return live;
    }

    [[nodiscard]] Line line_in(const Sequence& sequence, int64_t channel) const {
        const Operand* state = sequence.has_initial_state ? initial_state_ : nullptr;
        Line line = line_of(channel, slice(state, state_index(sequence.slot, channel), history_),
                            token_index(sequence.batch, channel, sequence.begin), sequence.end - sequence.begin);
        for (int64_t token = 0; token < length_ && ids_ != nullptr; ++token) {
            line.ids.push_back(ids_->values().integer_at(sequence.batch * length_ + token));
        }
        return line;
    }

    // `values` is [batch, length].
    void expect_tokens(Operand* output, int64_t channel, const std::vector<Bounded>& values) const {
        for (int64_t index = 0; index < batch_ * length_; ++index) {
            expect(output, token_index(index / length_, channel, index % length_), values[index]);
        }
    }

    int64_t sequences_;
    Operand* initial_state_ = nullptr;

  private:
    // Runs of the given mean length. Ids recur, and some are negative.
    void add_ids(Setup& setup) {
        const int64_t mean_run = setup.size("sequence_ids", 0);
        if (setup.file("sequence_ids") != nullptr) {
            ids_ = &input(setup, "sequence_ids", index_dtype_, {batch_, length_});
        } else if (mean_run != 0) {
            Array ids(index_dtype_, {batch_, length_});
            for (int64_t index = 0, id = 0; index < ids.count() && !setup.shapes_only; ++index) {
                if (random().integer(1, mean_run) == 1) id = random().integer(-1, 6);
                ids.set_integer(index, id);
            }
            ids_ = &add(setup, "sequence_ids", Role::input, std::move(ids));
        }
    }

    const Operand* lengths_;
    const Operand* starts_;
    const Operand* ids_ = nullptr;
    const Operand* has_initial_state_;
};

class Forward : public Pass {
  public:
    explicit Forward(Setup& setup) : Pass(setup, true) {
        y_ = tokens(setup, "y", Role::output);
        const bool in_place = in_place_ && initial_state_ != nullptr;
        if (add_saves(setup, sequences_, index_dtype_))
            saved_states_ = in_place ? initial_state_ : states(setup, "saved_states", Role::updated, slots_);
        if (in_place) {
            if (setup.options.flag("last_state", saved_states_ == nullptr) || saved_states_ == nullptr)
                last_state_ = initial_state_;
        } else if (setup.options.flag("last_state")) {
            last_state_ = states(setup, "last_state", state_slots_ != nullptr ? Role::updated : Role::output, slots_);
        }
        auto args = pass_args<cw_causal_conv_args>();
        args.y = y_->tensor();
        args.last_state = tensor_of(last_state_);
        args.saved_slots = tensor("saved_slots");
        args.saved_tokens = tensor("saved_tokens");
        args.saved_states = tensor_of(saved_states_);
        bind(args);
    }

  private:
    void reference() override {
        const std::vector<Sequence> live = live_sequences(initial_state_ != nullptr || last_state_ != nullptr);
        const auto saving = read_sequences(batch_, length_, padding_slot_, INT64_MAX, slots_);
        for (const int64_t channel : sampled_channels()) {
            std::vector<Bounded> y(batch_ * length_);
            std::map<const Operand*, std::map<int64_t, std::vector<double>>> written;
            for (const Sequence& sequence : live) {
                const Line line = line_in(sequence, channel);
                for (int64_t token = 0; token < line.length(); ++token) {
                    y[sequence.batch * length_ + sequence.begin + token] = line.output(token);
                }
                const auto keep = [&](const Operand* pool, int64_t slot, int64_t tokens) {
                    Sequence shorter = sequence;
                    shorter.end = sequence.begin + tokens;
                    const Line seen = line_in(shorter, channel);
                    for (int64_t entry = 0; entry < history_; ++entry)
                        written[pool][slot].push_back(seen.last_state(entry));
                };
                keep(last_state_, sequence.slot, line.length());
                for (const auto& [tokens, slot] : saving[sequence.index].saves) keep(saved_states_, slot, tokens);
            }
            expect_tokens(y_, channel, y);
            for (Operand* pool : std::set{last_state_, saved_states_}) {
                if (pool != nullptr) expect_states(pool, channel, written[pool]);
            }
        }
    }

    Operand* y_;
    Operand* last_state_ = nullptr;
    Operand* saved_states_ = nullptr;
};

class Backward : public Pass {
  public:
    explicit Backward(Setup& setup) : Pass(setup, false) {
        Options& options = setup.options;
        dy_ = tokens(setup, "dy", Role::input);
        if (options.flag("last_state", setup.file("dlast_state") != nullptr)) {
            dlast_state_ = states(setup, "dlast_state", Role::input, sequences_);
        }
        dx_ = tokens(setup, "dx", Role::output);
        if (options.flag("dweight", true)) dweight_ = &output(setup, "dweight", weight_dtype_, {channels_, width_});
        if (options.flag("dbias", bias_ != nullptr)) dbias_ = &output(setup, "dbias", weight_dtype_, {channels_});
        if (options.flag("dinitial_state", initial_state_ != nullptr)) {
            dinitial_state_ = states(setup, "dinitial_state", Role::output, sequences_);
        }
        auto args = pass_args<cw_causal_conv_backward_args>();
        args.dy = dy_->tensor();
        args.dlast_state = tensor_of(dlast_state_);
        args.dx = dx_->tensor();
        args.dweight = tensor_of(dweight_);
        args.dbias = tensor_of(dbias_);
        args.dinitial_state = tensor_of(dinitial_state_);
        bind(args);
    }

  private:
    void reference() override {
        const std::vector<Sequence> live = live_sequences(initial_state_ != nullptr);
        for (const int64_t channel : sampled_channels()) {
            std::vector<Bounded> dx(batch_ * length_);
            std::vector<Bounded> dinitial(sequences_ * history_);
            std::vector<Bounded> dweight(width_);
            Bounded dbias;
            for (const Sequence& sequence : live) {
                Line line = line_in(sequence, channel);
                line.dy = slice(dy_, token_index(sequence.batch, channel, sequence.begin), line.length());
                line.dlast_state = slice(dlast_state_, state_index(sequence.index, channel), history_);
                const Gradients gradients = gradients_of(line, batch_ * length_);
                const auto first_token = gradients.dinputs.begin() + history_;
                std::copy(first_token, gradients.dinputs.end(), dx.begin() + sequence.batch * length_ + sequence.begin);
                if (sequence.has_initial_state) {
                    std::copy(gradients.dinputs.begin(), first_token, dinitial.begin() + sequence.index * history_);
                }
                for (int64_t tap = 0; tap < width_; ++tap) dweight[tap].add(gradients.dweight[tap], 0);
                dbias.add(gradients.dbias, 0);
            }
            expect_tokens(dx_, channel, dx);
            for (int64_t index = 0; index < std::ssize(dinitial); ++index) {
                expect(dinitial_state_, state_index(index / history_, channel) + index % history_, dinitial[index]);
            }
            for (int64_t tap = 0; tap < width_; ++tap) expect(dweight_, channel * width_ + tap, dweight[tap]);
            expect(dbias_, channel, dbias);
        }
    }

    const Operand* dy_;
    const Operand* dlast_state_ = nullptr;
    Operand* dx_;
    Operand* dweight_ = nullptr;
    Operand* dbias_ = nullptr;
    Operand* dinitial_state_ = nullptr;
};

class Update : public Convolution {
  public:
    explicit Update(Setup& setup) : Convolution(setup, 1) {
        x_ = tokens(setup, "x", in_place_ ? Role::updated : Role::input);
        y_ = in_place_ ? x_ : tokens(setup, "y", Role::output);
        add_slots(setup, batch_);
        ring_positions_ = listed(setup, "ring_positions", index_dtype_);
        state_ = states(setup, "state", Role::updated, slots_);
        auto args = common_args<cw_causal_conv_update_args>();
        args.ring_positions = tensor_of(ring_positions_);
        args.state = state_->tensor();
        args.y = y_->tensor();
        if (length_ == 1) args.x.rank = args.y.rank = 2;
        bind(args);
    }

  private:
    // A ring is a plain state, rotated.
    [[nodiscard]] int64_t oldest_entry(int64_t batch, int64_t tokens_later) const {
        if (ring_positions_ == nullptr || history_ == 0) return 0;
        return (ring_positions_->values().integer_at(batch) % history_ + history_ + tokens_later) % history_;
    }

    void reference() override {
        for (const int64_t channel : sampled_channels()) {
            std::map<int64_t, std::vector<double>> updated;
            for (int64_t batch = 0; batch < batch_; ++batch) {
                const int64_t first = token_index(batch, channel, 0);
                const int64_t slot = slot_of(batch, true);
                if (slot < 0) {
                    for (int64_t token = 0; token < length_; ++token) y_->expect(first + token, 0);
                    continue;
                }
                std::vector<double> state = slice(state_, state_index(slot, channel), history_);
                std::ranges::rotate(state, state.begin() + oldest_entry(batch, 0));
                const Line line = line_of(channel, state, first, length_);
                for (int64_t token = 0; token < length_; ++token) expect(y_, first + token, line.output(token));
                for (int64_t entry = 0; entry < history_; ++entry) {
                    state[(oldest_entry(batch, length_) + entry) % history_] = line.last_state(entry);
                }
                updated[slot] = state;
            }
            expect_states(state_, channel, updated);
        }
    }

    const Operand* ring_positions_;
    Operand* state_;
    Operand* y_;
};

const bool registered =
    define<Forward>("causal_conv") && define<Backward>("causal_conv_backward") && define<Update>("causal_conv_update");

} // namespace
} // namespace problems::causal_conv
