// One decode step. docs/ssm.md lists the keys.
#include "problems/ssm/ssm_problem.hpp"

namespace problems::ssm {
namespace {

class StateUpdate : public SsmProblem {
  public:
    explicit StateUpdate(Setup& setup)
        : SsmProblem(setup), batch_(setup.size("batch", 1, {{"u", 0}, {"delta", 0}, {"B", 0}})),
          states_(setup.size("states", 16, {{"state", -1}, {"A", -1}, {"B", -1}})),
          out_(setup.options.choice("overwrite", {"out", "u", "delta", "z"})) {
        const auto file_rank = [&](const char* name) {
            return setup.file(name) != nullptr ? setup.file(name)->sizes().size() : 0;
        };
        Sizes channels = {setup.size("channels", 64, {{"u", -1}, {"state", -2}, {"A", -2}})};
        if (setup.options.has("heads") || file_rank("u") == 3)
            channels.insert(channels.begin(), setup.size("heads", 1, {{"u", 1}}));
        channels_ = element_count(channels);
        const auto around_channels = [&](Sizes sizes, const Sizes& after = {}) {
            sizes.insert(sizes.end(), channels.begin(), channels.end());
            sizes.insert(sizes.end(), after.begin(), after.end());
            return sizes;
        };
        const cw_dtype dtype = setup.float_type(CW_BF16, {"u", "delta"});
        const auto add_signal = [&](const std::string& name, double low, double high) {
            add(setup, name, name == out_ ? Role::updated : Role::input,
                bulk_values(setup, name, dtype, around_channels({batch_}), low, high));
        };

        const Sizes state_sizes = around_channels({setup.size("pool", batch_, {{"state", 0}})}, {states_});
        add(setup, "state", Role::updated,
            bulk_values(setup, "state", setup.options.dtype("state_dtype", CW_F32), state_sizes));
        add_signal("u", -1, 1);
        add_signal("delta", least_delta(), 1);
        add_rates(setup, setup.options.dtype("a_dtype", CW_F32), around_channels({}, {states_}));
        Sizes coefficient_sizes = {batch_, states_};
        if (setup.options.has("groups") || file_rank("B") == 3) {
            coefficient_sizes.insert(coefficient_sizes.begin() + 1, groups_ = setup.size("groups", 1, {{"B", 1}}));
        }
        for (const char* name : {"B", "C"}) input(setup, name, dtype, coefficient_sizes);
        const cw_dtype vector_dtype = setup.options.dtype("vector_dtype", CW_F32);
        if (wants(setup, "D")) optional_input(setup, "D", vector_dtype, channels, 0);
        if (wants(setup, "z")) add_signal("z", -3, 3);
        if (wants(setup, "delta_bias")) {
            optional_input(setup, "delta_bias", vector_dtype, channels, 0, least_delta() / 2, 0.5);
        }
        add_list(setup, "state_slots", setup.options.dtype("index_dtype", CW_I32));
        if (out_ == "out") output(setup, "out", setup.options.dtype("out_dtype", dtype), around_channels({batch_}));

        auto args = common_args<cw_selective_state_update_args>(setup);
        args.state = tensor("state");
        args.out = operand(out_).tensor();
        bind(args);
    }

    [[nodiscard]] Work work() const override {
        // Of a pool, only the batch's slots move.
        const auto& state = args<cw_selective_state_update_args>().state;
        const auto slot_bytes = static_cast<double>(channels_ * states_ * cw_dtype_size(state.dtype));
        return {Problem::work().bytes - 2 * slot_bytes * static_cast<double>(state.sizes[0] - batch_),
                7.0 * static_cast<double>(batch_ * channels_ * states_)};
    }

  private:
    Estimate element(const char* name, int64_t index) {
        return find(name) != nullptr ? find(name)->values().at(index) : 0;
    }

    std::vector<Estimate> coefficients(const char* name, int64_t row, int64_t channel) {
        const int64_t first = (row * groups_ + channel / (channels_ / groups_)) * states_;
        std::vector<Estimate> values(states_);
        for (int64_t state = 0; state < states_; ++state) values[state] = element(name, first + state);
        if (switches().normalize) normalize(values, switches().epsilon);
        return values;
    }

    Estimate step(int64_t row, int64_t slot, int64_t channel) {
        const int64_t index = row * channels_ + channel;
        const Estimate u = element("u", index);
        const Estimate raw = element("delta", index) + element("delta_bias", channel);
        const Estimate dt = switches().softplus ? softplus(raw) : raw;
        const std::vector<Estimate> b = coefficients("B", row, channel);
        const std::vector<Estimate> c = coefficients("C", row, channel);
        Estimate y = element("D", channel) * u;
        for (int64_t state = 0; state < states_; ++state) {
            const int64_t cell = (slot * channels_ + channel) * states_ + state;
            const Estimate updated =
                exponential(dt * element("A", channel * states_ + state)) * element("state", cell) + dt * u * b[state];
            expect(operand("state"), cell, updated);
            y += c[state] * updated;
        }
        return find("z") != nullptr ? y * silu(element("z", index)) : y;
    }

    void reference() override {
        Operand& state = operand("state");
        std::vector<bool> updated(state.values().sizes()[0]);
        std::vector<int64_t> slots(batch_, -1);
        int bad = 0;
        for (int64_t row = 0; row < batch_; ++row) {
            const int64_t slot = find("state_slots") != nullptr ? find("state_slots")->values().integer_at(row) : row;
            if (slot < 0 || (find("state_slots") != nullptr && slot == switches().padding_slot)) continue;
            bad += slot >= std::ssize(updated) ? 1 : 0;
            if (slot < std::ssize(updated)) updated[slots[row] = slot] = true;
        }
        if (Operand* counter = find("bad_count")) counter->expect(0, bad);

        for (const int64_t index : sample(batch_ * channels_, 1000.0 * static_cast<double>(states_ + 4))) {
            const int64_t row = index / channels_;
            expect(operand(out_), index, slots[row] >= 0 ? step(row, slots[row], index % channels_) : 0);
        }
        const int64_t slot_cells = channels_ * states_;
        for (const int64_t cell : sample(state.values().count(), 1000)) {
            if (!updated[cell / slot_cells]) state.expect(cell, state.values().at(cell));
        }
    }

    int64_t batch_;
    int64_t states_;
    std::string out_;
    int64_t channels_; // of all the heads
    int64_t groups_ = 1;
};

const bool registered = define<StateUpdate>("selective_state_update");

} // namespace
} // namespace problems::ssm
