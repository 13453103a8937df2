#include "problems/recurrent/inputs.hpp"

#include <numbers>

#include "problems/bounded.hpp"

namespace problems::recurrent {
namespace {

double sigmoid(double value) { return 1 / (1 + std::exp(-value)); }
double softplus(double value) { return value > 30 ? value : std::log1p(std::exp(value)); }
double as_float(double value) { return round_to(CW_F32, value); }

bool wants(Setup& setup, const std::string& name, bool usual = false) {
    return setup.options.flag(name, usual || setup.file(name) != nullptr);
}

// Rates of decay, spread evenly in their logarithm. The first is the slowest, so that one head alone remembers.
double rate_of(int64_t index, double fastest, double memory) {
    return fastest * std::pow(memory, std::fmod(static_cast<double>(index) / std::numbers::phi, 1) - 1);
}

// Copies the first `period` entries of the second axis over the rest, in the first row and from there to all.
void repeat_tokens(Array& array, int64_t period) {
    const auto tokens = static_cast<size_t>(array.sizes()[0] * array.sizes()[1]);
    if (tokens == 0) return;
    const size_t token_bytes = array.byte_count() / tokens;
    for (size_t token = period; token < tokens && token_bytes > 0; ++token)
        std::memcpy(array.bytes() + token * token_bytes, array.bytes() + token % period * token_bytes, token_bytes);
}

} // namespace

RecurrenceProblem::RecurrenceProblem(Setup& setup, bool corrects, bool updates_state)
    : SequenceProblem(setup), corrects_(corrects),
      names_(corrects ? Names{"q", "k", "v", "g", "A_log"} : Names{"C", "B", "x", "dt", "A"}),
      batch_(setup.size("batch", 1, {{names_.v, 0}, {names_.k, 0}})),
      length_(setup.size("length", 128, {{names_.v, 1}, {names_.k, 1}})),
      heads_(setup.size("heads", 2, {{names_.v, 2}, {names_.gate, 2}})),
      groups_(setup.size("groups", corrects ? heads_ : 1, {{names_.k, 2}, {names_.q, 2}})),
      keys_(setup.size(corrects ? "keys" : "states", 128, {{names_.k, 3}, {names_.q, 3}})),
      values_(setup.size(corrects ? "values" : "size", corrects ? 128 : 64, {{names_.v, 3}})),
      padding_slot_(setup.options.integer("padding_slot", -1)), dtype_(setup.float_type(CW_BF16, {names_.v, names_.k})),
      state_dtype_(setup.options.dtype("state_dtype", CW_F32)),
      index_dtype_(setup.options.dtype("index_dtype", CW_I32)), repeats_values_(!setup.files.empty()),
      state_order_(setup.options.flag("transposed_states") ? Sizes{0, 1, 3, 2} : Sizes{}) {
    const double fastest = setup.options.number("decay", 1), memory = setup.options.number("memory", 1000);
    if (!(fastest >= 0 && memory >= 1)) throw BadInput("decay must not be negative, and memory must be at least 1");
    v_ = &add_input(setup, names_.v, Role::input, dtype_, value_sizes());
    add_coefficients(setup);
    corrects ? add_decays(setup, fastest, memory) : add_steps(setup, fastest, memory);

    for (const char* name : {"lengths", "sequence_starts", "state_slots"}) add_list(setup, name, index_dtype_);
    add_list(setup, "has_initial_state", CW_BOOL);
    add_ids(setup);
    const Operand* starts = find("sequence_starts");
    sequences_ = starts != nullptr ? starts->values().count() - 1 : batch_;
    pool_size_ = setup.size("pool", std::max<int64_t>(sequences_, 0), {{"initial_state", 0}});
    if (wants(setup, "initial_state") || updates_state)
        initial_ = &add_states(setup, "initial_state", updates_state ? Role::updated : Role::input, pool_size_);
    if (setup.options.flag("bad_count")) add(setup, "bad_count", Role::updated, Array(CW_I64, {1}));

    // Six deviations of up to four roundings of each term. In f32, a decay's error grows with its logarithm.
    precision_ = dtype_ == CW_BF16  ? 5 * 0x1p-8
                 : dtype_ == CW_F16 ? 5 * 0x1p-11
                                    : 0x1p-17 * (1 + std::min(fastest, 64.0) / 4);
}

Operand& RecurrenceProblem::add_input(Setup& setup, const std::string& name, Role role, cw_dtype dtype,
                                      const Sizes& sizes, double low, double high) {
    repeats_values_ = repeats_values_ || setup.options.has(name + ".fill") || setup.options.has(name + ".strides");
    return add(setup, name, role, bulk_values(setup, name, dtype, sizes, low, high),
               name.find("state") != std::string::npos ? state_order_ : Sizes{});
}

Operand& RecurrenceProblem::add_states(Setup& setup, const std::string& name, Role role, int64_t slots) {
    if (role != Role::output && !is_neutral(setup, name))
        return add_input(setup, name, role, state_dtype_, state_sizes(slots));
    return add(setup, name, role, Array(state_dtype_, state_sizes(slots)), state_order_);
}

void RecurrenceProblem::add_coefficients(Setup& setup) {
    const Sizes sizes = {batch_, length_, groups_, keys_};
    q_ = &add_input(setup, names_.q, Role::input, dtype_, sizes);
    if (!corrects_) {
        k_ = &add_input(setup, names_.k, Role::input, dtype_, sizes);
        return;
    }
    normalizes_ = setup.options.flag("normalize");
    scale_ = as_float(setup.options.number("scale", 1 / std::sqrt(std::max<int64_t>(keys_, 1))));
    // Keys longer than 1 could make the recurrence itself diverge.
    const double reach = normalizes_ ? 1 : 1 / std::sqrt(std::max<int64_t>(keys_, 1));
    Array keys = bulk_values(setup, "k", dtype_, sizes, -reach, reach);
    if (const int64_t period = setup.size("distinct_keys", 0); period > 0 && !setup.shapes_only)
        repeat_tokens(keys, period);
    repeats_values_ = repeats_values_ || setup.options.has("distinct_keys") || setup.options.has("k.fill") ||
                      setup.options.has("k.strides");
    k_ = &add(setup, "k", Role::input, std::move(keys));
}

void RecurrenceProblem::add_steps(Setup& setup, double fastest, double memory) {
    Options& options = setup.options;
    softplus_ = options.flag("softplus");
    least_ = options.has("dt_min") ? as_float(options.number("dt_min", 0)) : -HUGE_VAL;
    most_ = options.has("dt_max") ? as_float(options.number("dt_max", 0)) : HUGE_VAL;
    const cw_dtype vector_dtype = options.dtype("vector_dtype", CW_F32);
    const double low = softplus_ ? -2 : 0; // either way the step is positive
    gate_ =
        &add_input(setup, "dt", Role::input, options.dtype("gate_dtype", dtype_), {batch_, length_, heads_}, low, 1);
    Array rates = values(setup, "A", vector_dtype, {heads_});
    for (int64_t head = 0; head < heads_ && setup.file("A") == nullptr && !setup.shapes_only; ++head)
        rates.set(head, -rate_of(head, fastest, memory));
    rate_ = &add(setup, "A", Role::input, std::move(rates));
    const bool by_value =
        options.flag("D_by_value", setup.file("D") != nullptr && setup.file("D")->sizes().size() == 2);
    if (wants(setup, "D", by_value))
        skip_ = &optional_input(setup, "D", vector_dtype, by_value ? Sizes{heads_, values_} : Sizes{heads_}, 0);
    if (wants(setup, "z")) z_ = &add_input(setup, "z", Role::input, dtype_, value_sizes(), -3, 3);
    if (wants(setup, "dt_bias")) bias_ = &optional_input(setup, "dt_bias", vector_dtype, {heads_}, 0, low / 2, 0.5);
}

void RecurrenceProblem::add_decays(Setup& setup, double fastest, double memory) {
    Options& options = setup.options;
    const Array* file = setup.file("g");
    const char* usual = file != nullptr ? (file->sizes().size() == 4 ? "channel" : "head")
                        : has_files()   ? "none"
                                        : "head";
    const std::string kind = options.choice("gate", {usual, "head", "channel", "none"});
    by_channel_ = kind == "channel";
    least_ = as_float(options.number("lower_bound", 0));
    beta_limit_ = as_float(options.number("beta_limit", 0));
    if (wants(setup, "beta", !has_files())) {
        const double low = options.number("beta_from", beta_limit_ != 0 ? -3 : 0),
                     high = options.number("beta_to", beta_limit_ != 0 ? 3 : 1);
        beta_ = &optional_input(setup, "beta", options.dtype("beta_dtype", dtype_), {batch_, length_, heads_}, 1, low,
                                high);
    }
    if (kind == "none") return;

    const bool is_fused = wants(setup, "A_log", least_ != 0);
    const cw_dtype vector_dtype = options.dtype("vector_dtype", CW_F32);
    const Sizes sizes = by_channel_ ? Sizes{batch_, length_, heads_, keys_} : Sizes{batch_, length_, heads_};
    Array gates =
        bulk_values(setup, "g", options.dtype("gate_dtype", CW_F32), sizes, least_ != 0 ? -8 : -2, is_fused ? 1 : 0);
    if (!is_fused && file == nullptr && !setup.shapes_only) {
        constexpr int64_t period = 509; // of tokens: scaling them all would take seconds
        const int64_t columns = heads_ * gate_columns();
        for (int64_t index = 0; index < std::min(gates.count(), period * columns); ++index)
            gates.set(index, gates.at(index) * rate_of(index % columns, fastest, memory));
        repeat_tokens(gates, period);
    }
    gate_ = &add(setup, "g", Role::input, std::move(gates));
    if (!is_fused) return;
    Array rates = values(setup, "A_log", vector_dtype, {heads_}, -0.5, 0.5);
    for (int64_t head = 0; head < heads_ && least_ == 0 && setup.file("A_log") == nullptr && !setup.shapes_only; ++head)
        rates.set(head, std::log(std::max(rate_of(head, fastest, memory), 1e-30)));
    rate_ = &add(setup, "A_log", Role::input, std::move(rates));
    if (wants(setup, "dt_bias"))
        bias_ = &optional_input(setup, "dt_bias", vector_dtype, by_channel_ ? Sizes{heads_, keys_} : Sizes{heads_}, 0);
}

// Documents of the given mean length, whose ids recur.
void RecurrenceProblem::add_ids(Setup& setup) {
    const int64_t mean_run = setup.size("sequence_ids", 0);
    if (mean_run == 0 && setup.file("sequence_ids") == nullptr) return;
    Array ids = values(setup, "sequence_ids", index_dtype_, {batch_, length_}, 0, 0);
    for (int64_t index = 0, id = 0; index < ids.count() && mean_run != 0 && !setup.shapes_only; ++index) {
        if (random().integer(1, mean_run) == 1) id = (id + 1) % 3;
        ids.set_integer(index, id);
    }
    ids_ = &add(setup, "sequence_ids", Role::input, std::move(ids));
}

RecurrenceProblem::Gate RecurrenceProblem::gate_at(int64_t token, int64_t head, int64_t key) const {
    const double raw = value_of(gate_, (token * heads_ + head) * gate_columns() + key);
    // Kernels add these in f32, which decides on which side of a clamp the sum falls.
    const double sum = as_float(raw + value_of(bias_, head * gate_columns() + key)), rate = value_of(rate_, head);
    if (!corrects_) {
        const double free = softplus_ ? softplus(sum) : sum,
                     step = std::isnan(free) ? free : std::clamp(free, least_, most_);
        return {step * rate, step, free < least_ || free > most_ ? 0 : softplus_ ? sigmoid(sum) : 1, step};
    }
    if (rate_ == nullptr) return {raw, 0, 1, 0};
    const double speed = std::exp(rate);
    if (least_ == 0) return {-speed * softplus(sum), 0, -speed * sigmoid(sum), -speed * softplus(sum)};
    const double slope = least_ * sigmoid(speed * sum) * sigmoid(-speed * sum) * speed;
    return {least_ * sigmoid(speed * sum), 0, slope, slope * sum};
}

double RecurrenceProblem::norm_of(const Operand& operand, int64_t first) const {
    if (!normalizes_) return 1;
    double squares = 1e-6;
    for (int64_t key = 0; key < keys_; ++key) squares += std::pow(operand.values().at(first + key), 2);
    return 1 / std::sqrt(squares);
}

double RecurrenceProblem::skip_at(int64_t head, int64_t value) const {
    return value_of(skip_, skip_ != nullptr && skip_->values().sizes().size() == 2 ? head * values_ + value : head);
}

Head RecurrenceProblem::head_of(const Sequence& sequence, int64_t head, Keys keys) const {
    Head own{sequence.end - sequence.first, keys.count, values_, corrects_, by_channel_};
    for (int64_t token = first_token(sequence); token < first_token(sequence) + own.length; ++token) {
        const int64_t first = key_index(token, head / (heads_ / groups_));
        const double query_factor = norm_of(*q_, first) * scale_, key_factor = norm_of(*k_, first);
        for (int64_t key = keys.first; key < keys.first + keys.count; ++key) {
            own.q.push_back(q_->values().at(first + key) * query_factor);
            own.k.push_back(k_->values().at(first + key) * key_factor);
        }
        for (int64_t value = 0; value < values_; ++value)
            own.v.push_back(v_->values().at(value_index(token, head) + value));
        for (int64_t key = 0; key < gate_columns(); ++key)
            own.decays.push_back(std::exp(gate_at(token, head, key).log_decay));
        const double beta = value_of(beta_, token * heads_ + head, 1);
        own.steps.push_back(!corrects_         ? gate_at(token, head, 0).step
                            : beta_limit_ != 0 ? beta_limit_ * sigmoid(beta)
                                               : beta);
        own.restarts.push_back(ids_ != nullptr && token > first_token(sequence) &&
                               ids_->values().integer_at(token) != ids_->values().integer_at(token - 1));
    }
    for (int64_t cell = 0; cell < values_ * keys.count && initial_ != nullptr && sequence.continues; ++cell)
        own.initial.push_back(
            initial_->values().at(state_index(sequence.slot, head, cell / keys.count, keys.first + cell % keys.count)));
    return own;
}

std::vector<Sequence> RecurrenceProblem::begin_reference(const std::vector<std::string>& per_token_outputs) {
    const bool has_pool = initial_ != nullptr || find("last_state") != nullptr;
    std::vector<Sequence> sequences =
        read_sequences(batch_, length_, padding_slot_, has_pool ? pool_size_ : INT64_MAX, pool_size_);
    if (Operand* counter = find("bad_count"))
        counter->expect(0, static_cast<double>(std::ranges::count(sequences, true, &Sequence::bad)));
    const std::vector<bool> idle = idle_tokens(sequences, batch_, length_);
    for (const std::string& name : per_token_outputs) {
        Operand* output = find(name);
        for (int64_t token = 0; token < std::ssize(idle) && output != nullptr; ++token) {
            const int64_t width = idle[token] || heads_ == 0 ? output->values().count() / std::ssize(idle) : 0;
            for (int64_t index = token * width; index < (token + 1) * width; ++index) output->expect(index, 0);
        }
    }
    return sequences;
}

void RecurrenceProblem::expect(Operand* output, const Terms& terms,
                               const std::function<int64_t(int64_t)>& index_of) const {
    if (output == nullptr) return;
    double peak = 0;
    for (const Term& term : terms) peak = std::isfinite(term.square()) ? std::max(peak, term.square()) : peak;
    // f16 operands are scaled to their largest, and lose what lies far below that. f32 loses decays below 2^-126.
    const double floor =
        std::sqrt(peak) * (dtype_ == CW_F16 ? 0x1p-20 : 0x1p-40) + (dtype_ == CW_F16 ? 0x1p-48 : 0x1p-100);
    // Equal values round alike, so their errors add up and do not wander.
    const double coherence =
        repeats_values_ ? std::sqrt(static_cast<double>(std::max({keys_, values_, int64_t{16}}))) : 1;
    for (int64_t index = 0; index < std::ssize(terms); ++index) {
        const Term& term = terms[index];
        output->expect(index_of(index), term.value,
                       precision_ * std::sqrt(term.spread * coherence * coherence + term.value * term.value) + floor);
    }
}

} // namespace problems::recurrent
