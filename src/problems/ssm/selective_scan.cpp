// The selective scan, forward and backward. docs/ssm.md lists the keys.
#include "problems/ssm/ssm_problem.hpp"

namespace problems::ssm {
namespace {

// What the reference spends on one state of one token, in the units of Problem::sample.
constexpr double cell_operations = 60;

class ScanProblem : public SsmProblem {
  protected:
    // `overwritten` and `updates_state` say which inputs are also outputs.
    ScanProblem(Setup& setup, const std::string& overwritten, bool updates_state)
        : SsmProblem(setup), batch_(setup.size("batch", 1, signal_axes(0))),
          channels_(setup.size("channels", 64, {{"u", 1}, {"delta", 1}, {"z", 1}, {"A", 0}, {"D", 0}})),
          length_(setup.size("length", 128, signal_axes(2))),
          states_(setup.size("states", 16, {{"A", 1}, state_axis(setup, "B"), state_axis(setup, "C")})),
          dtype_(setup.float_type(CW_BF16, {"u", "delta"})),
          complex_(setup.options.flag("complex", setup.file("A") != nullptr && is_complex(setup.file("A")->dtype()))),
          channel_last_(setup.options.choice("layout", {"time", "channel_last"}) == "channel_last"),
          state_dtype_(setup.options.dtype("state_dtype", weight_dtype())) {
        const auto role = [&](const char* name) { return name == overwritten ? Role::updated : Role::input; };
        add_signal(setup, "u", role("u"));
        add_signal(setup, "delta", role("delta"), least_delta());
        add_rates(setup, weight_dtype(), {channels_, states_});
        const std::string constant = setup.options.choice("constant", {"none", "B", "C", "both"});
        for (const char* name : {"B", "C"}) add_coefficients(setup, name, constant == name || constant == "both");
        const cw_dtype vector_dtype = setup.options.dtype("vector_dtype", CW_F32);
        if (wants(setup, "D")) optional_input(setup, "D", vector_dtype, {channels_}, 0);
        if (wants(setup, "z")) add_signal(setup, "z", role("z"), -3, 3);
        if (wants(setup, "delta_bias")) {
            optional_input(setup, "delta_bias", vector_dtype, {channels_}, 0, least_delta() / 2, 0.5);
        }

        const cw_dtype index_dtype = setup.options.dtype("index_dtype", CW_I32);
        for (const char* name : {"lengths", "sequence_starts", "state_slots"}) add_list(setup, name, index_dtype);
        add_list(setup, "has_initial_state", CW_BOOL);
        const Operand* starts = find("sequence_starts");
        sequences_ = starts != nullptr ? starts->values().count() - 1 : batch_;
        pool_size_ = setup.size("pool", sequences_, {{"initial_state", 0}});
        if (wants(setup, "initial_state") || updates_state) {
            const Sizes sizes = {pool_size_, channels_, states_};
            add(setup, "initial_state", updates_state ? Role::updated : Role::input,
                is_neutral(setup, "initial_state") ? Array(state_dtype_, sizes)
                                                   : values(setup, "initial_state", state_dtype_, sizes));
        }
    }

    [[nodiscard]] cw_dtype weight_dtype() const { return complex_ ? CW_C64 : CW_F32; }
    [[nodiscard]] Sizes checkpoint_sizes() const {
        return {batch_, (length_ + CW_SCAN_CHECKPOINT_INTERVAL - 1) / CW_SCAN_CHECKPOINT_INTERVAL, channels_, states_};
    }
    [[nodiscard]] double cells() const {
        return static_cast<double>(batch_ * channels_ * length_) * static_cast<double>(states_);
    }

    void add_signal(Setup& setup, const std::string& name, Role role, double low = -1, double high = 1) {
        const Sizes sizes = {batch_, channels_, length_};
        add(setup, name, role,
            role == Role::output ? Array(dtype_, sizes) : bulk_values(setup, name, dtype_, sizes, low, high),
            order_of(sizes));
    }

    // With channel_last, tokens come before channels, and before states.
    [[nodiscard]] Sizes order_of(const Sizes& sizes) const {
        if (!channel_last_ || sizes.size() < 3) return {};
        return sizes.size() == 3 ? Sizes{0, 2, 1} : Sizes{0, 3, 1, 2};
    }

    template <class Args>
    Args scan_args(Setup& setup) {
        auto args = common_args<Args>(setup);
        args.initial_state = tensor("initial_state");
        args.lengths = tensor("lengths");
        args.sequence_starts = tensor("sequence_starts");
        args.has_initial_state = tensor("has_initial_state");
        return args;
    }

    // Also states what holds whatever the data: the count of bad indices, and zeros for idle tokens.
    Reference begin_reference(const std::vector<std::string>& per_token_outputs) {
        std::map<std::string, const Array*> inputs;
        for (const Operand& operand : operands()) {
            if (operand.role() != Role::output) inputs[operand.name()] = &operand.values();
        }
        const bool has_pool = find("initial_state") != nullptr || find("last_state") != nullptr;
        Reference reference(
            inputs, switches(),
            read_sequences(batch_, length_, switches().padding_slot, has_pool ? pool_size_ : INT64_MAX, pool_size_));
        if (Operand* counter = find("bad_count")) {
            counter->expect(0, static_cast<double>(std::ranges::count(reference.sequences(), true, &Sequence::bad)));
        }
        const std::vector<bool> idle = reference.idle_tokens();
        if (std::ranges::count(idle, true) == 0) return reference;
        for (const std::string& name : per_token_outputs) {
            Operand* output = find(name);
            if (output == nullptr || output->values().sizes().size() < 3) continue;
            const int64_t count = output->values().count();
            const int64_t line = output->values().sizes().back();
            for (int64_t index = 0; index < count; ++index) {
                if (idle[index / (count / batch_) * length_ + index % line / (line / length_)])
                    output->expect(index, 0);
            }
        }
        return reference;
    }

    int64_t batch_;
    int64_t channels_;
    int64_t length_;
    int64_t states_;
    cw_dtype dtype_;
    bool complex_;
    bool channel_last_;
    cw_dtype state_dtype_;
    int64_t groups_ = 1;
    int64_t sequences_;
    int64_t pool_size_;

  private:
    static std::vector<Setup::Axis> signal_axes(int axis) { return {{"u", axis}, {"delta", axis}, {"z", axis}}; }

    static Setup::Axis state_axis(const Setup& setup, const std::string& name) {
        return {name, setup.file(name) != nullptr && setup.file(name)->sizes().size() == 2 ? -1 : -2};
    }

    void add_coefficients(Setup& setup, const std::string& name, bool constant) {
        const Array* file = setup.file(name);
        const size_t rank = file != nullptr ? file->sizes().size() : constant ? 2 : setup.options.has("groups") ? 4 : 3;
        const int64_t groups = setup.size("groups", rank == 4 && file != nullptr ? file->sizes()[1] : 1);
        Sizes sizes = {batch_, states_, length_ * (complex_ ? 2 : 1)};
        if (rank == 4) sizes.insert(sizes.begin() + 1, groups_ = groups);
        if (rank == 2) sizes = {channels_, states_};
        add(setup, name, Role::input, bulk_values(setup, name, rank == 2 ? weight_dtype() : dtype_, sizes),
            order_of(sizes));
    }
};

class Forward : public ScanProblem {
  public:
    explicit Forward(Setup& setup)
        : Forward(setup, setup.options.choice("overwrite", {"out", "u", "delta", "z"}),
                  setup.options.flag("update_state")) {}

    [[nodiscard]] Work work() const override { return {Problem::work().bytes, 7 * cells()}; }

  private:
    Forward(Setup& setup, const std::string& out, bool updates_state)
        : ScanProblem(setup, out, updates_state), out_(out) {
        if (out == "out") add_signal(setup, "out", Role::output);
        if (setup.options.flag("y")) add_signal(setup, "y", Role::output);
        // With slots, what the other slots hold must stay.
        const auto pool = [&](const std::string& name, bool has_slots) {
            if (updates_state) return find("initial_state");
            const Sizes sizes = {pool_size_, channels_, states_};
            return &add(setup, name, has_slots ? Role::updated : Role::output,
                        has_slots ? values(setup, name, state_dtype_, sizes) : Array(state_dtype_, sizes));
        };
        if (add_saves(setup, sequences_, setup.options.dtype("index_dtype", CW_I32)))
            saved_ = pool("saved_states", true);
        if (setup.options.flag("last_state", saved_ == nullptr))
            last_ = pool("last_state", find("state_slots") != nullptr);
        if (setup.options.flag("checkpoints")) output(setup, "checkpoints", weight_dtype(), checkpoint_sizes());

        auto args = scan_args<cw_selective_scan_args>(setup);
        args.out = operand(out_).tensor();
        args.y = tensor("y");
        args.last_state = tensor_of(last_);
        args.saved_slots = tensor("saved_slots");
        args.saved_tokens = tensor("saved_tokens");
        args.saved_states = tensor_of(saved_);
        args.checkpoints = tensor("checkpoints");
        bind(args);
    }

    void reference() override {
        Reference reference = begin_reference({out_, "y"});
        const std::map<std::string, Operand*> outputs = {{"out", find(out_)},
                                                         {"y", find("y")},
                                                         {"last_state", last_},
                                                         {"saved_states", saved_},
                                                         {"checkpoints", find("checkpoints")}};
        const Emit emit = [&](const std::string& name, int64_t index, const Estimate& estimate) {
            if (Operand* output = outputs.at(name)) expect(*output, index, estimate);
        };
        const double walk_operations = cell_operations * static_cast<double>(length_ * (states_ + 4));
        for (const int64_t walk : sample(sequences_ * channels_, walk_operations)) {
            reference.forward(reference.sequences()[walk / channels_], walk % channels_, emit);
        }

        if (Operand* checkpoints = find("checkpoints")) {
            if (std::ranges::count(reference.idle_tokens(), true) != 0) checkpoints->allow_unwritten();
        }
        expect_pools(reference.sequences(), last_, saved_);
    }

    std::string out_;
    Operand* last_ = nullptr;
    Operand* saved_ = nullptr;
};

class Backward : public ScanProblem {
  public:
    explicit Backward(Setup& setup) : ScanProblem(setup, "", false) {
        const Sizes state_sizes = {sequences_, channels_, states_};
        add_signal(setup, "dout", Role::input);
        if (wants(setup, "dlast_state")) optional_input(setup, "dlast_state", state_dtype_, state_sizes, 0);
        for (const std::string name : {"u", "delta", "A", "B", "C", "D", "z", "delta_bias"}) {
            const Operand* of = find(name);
            if (of == nullptr) continue;
            const Sizes& sizes = of->values().sizes();
            add(setup, "d" + name, Role::output, Array(of->values().dtype(), sizes), order_of(sizes));
        }
        if (find("initial_state") != nullptr) output(setup, "dinitial_state", state_dtype_, state_sizes);
        if (setup.options.flag("out")) add_signal(setup, "out", Role::output);

        auto args = scan_args<cw_selective_scan_backward_args>(setup);
        args.dout = tensor("dout");
        args.dlast_state = tensor("dlast_state");
        args.du = tensor("du");
        args.ddelta = tensor("ddelta");
        args.da = tensor("dA");
        args.db = tensor("dB");
        args.dc = tensor("dC");
        args.dd = tensor("dD");
        args.dz = tensor("dz");
        args.ddelta_bias = tensor("ddelta_bias");
        args.dinitial_state = tensor("dinitial_state");
        if (setup.options.flag("checkpoints", true)) {
            const std::string instance = setup.options.text("forward", "");
            args.checkpoints = setup.shapes_only ? crosswave::tensor(nullptr, weight_dtype(), checkpoint_sizes())
                                                 : run_forward(args, instance);
        }
        bind(args);
    }

    [[nodiscard]] Work work() const override { return {Problem::work().bytes, 22 * cells()}; }

  private:
    // Returns the checkpoints, which stay on the device.
    cw_tensor run_forward(const cw_selective_scan_backward_args& backward, const std::string& instance) {
        auto args = crosswave::make_args<cw_selective_scan_args>();
        args.instance = instance.empty() ? nullptr : instance.c_str();
        args.u = backward.u;
        args.delta = backward.delta;
        args.a = backward.a;
        args.b = backward.b;
        args.c = backward.c;
        args.delta_bias = backward.delta_bias;
        args.initial_state = backward.initial_state;
        args.lengths = backward.lengths;
        args.sequence_starts = backward.sequence_starts;
        args.state_slots = backward.state_slots;
        args.has_initial_state = backward.has_initial_state;
        args.out = backward.du; // poisoned again before each run
        args.padding_slot = backward.padding_slot;
        args.softplus = backward.softplus;
        args.normalize_b_c = backward.normalize_b_c;
        args.epsilon = backward.epsilon;

        checkpoints_.emplace(handle(), element_count(checkpoint_sizes()) * cw_dtype_size(weight_dtype()));
        crosswave::check(cw_fill(handle(), checkpoints_->data(), poison, checkpoints_->bytes(), nullptr));
        args.checkpoints = crosswave::tensor(checkpoints_->data(), weight_dtype(), checkpoint_sizes());
        const crosswave::Buffer workspace(handle(), crosswave::workspace_size(handle(), args));
        crosswave::run(handle(), args, workspace);
        crosswave::check(cw_stream_synchronize(handle(), nullptr));
        return args.checkpoints;
    }

    void reference() override {
        Reference reference = begin_reference({"du", "ddelta", "dz", "dB", "dC", "out"});
        const Emit emit = [&](const std::string& name, int64_t index, const Estimate& estimate) {
            if (Operand* output = find(name)) expect(*output, index, estimate);
        };
        const double token_operations = 4 * cell_operations * static_cast<double>(states_ + 4);
        for (const int64_t channel : sample(channels_, token_operations * static_cast<double>(batch_ * length_))) {
            reference.channel_gradients(channel, emit);
        }

        // All tokens of all sequences if the budget allows; else both ends of a few.
        const double sum_operations = 2 * token_operations * static_cast<double>(channels_);
        const int64_t tokens = std::ssize(sample(batch_ * length_, sum_operations));
        const bool complete = tokens == batch_ * length_;
        for (const int64_t item : sample(sequences_ * groups_, complete ? 0 : INFINITY)) {
            reference.token_gradients(reference.sequences()[item / groups_], item % groups_,
                                      complete ? length_ : std::max<int64_t>(tokens / 4, 2), emit);
        }
    }

    std::optional<crosswave::Buffer> checkpoints_;
};

const bool registered = define<Forward>("selective_scan") && define<Backward>("selective_scan_backward");

} // namespace
} // namespace problems::ssm
