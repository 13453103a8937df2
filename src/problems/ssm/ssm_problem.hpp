// What the family's definitions share: optional operands, index lists and switches.
#pragma once

#include "crosswave/ssm.h"
#include "problems/ssm/reference.hpp"

namespace problems::ssm {

class SsmProblem : public SequenceProblem {
  public:
    [[nodiscard]] const Switches& switches() const { return switches_; }

  protected:
    explicit SsmProblem(Setup& setup)
        : SequenceProblem(setup), switches_{setup.options.flag("softplus"), setup.options.flag("normalize"),
                                            static_cast<float>(setup.options.number("epsilon", 1e-6)),
                                            setup.options.integer("padding_slot", -1)},
          full_(setup.options.flag("full")) {}

    // An optional operand is there if it has a file, or its name is a key set to 1. `full=1` sets D, z and delta_bias.
    bool wants(Setup& setup, const std::string& name) const {
        const bool usual = full_ && (name == "D" || name == "z" || name == "delta_bias");
        return setup.options.flag(name, usual || setup.file(name) != nullptr);
    }

    // Rates of decay, negative as in a model.
    Operand& add_rates(Setup& setup, cw_dtype dtype, const Sizes& sizes) {
        const double fastest = setup.options.number("decay", 1);
        return input(setup, "A", dtype, sizes, -fastest, -fastest / 64);
    }

    // delta and its bias: either way dt is positive.
    [[nodiscard]] double least_delta() const { return switches_.softplus ? -2 : 0; }

    // Adds the counter if the key asks for it, and fills the fields that all three operations have.
    template <class Args>
    Args common_args(Setup& setup) {
        if (setup.options.flag("bad_count")) add(setup, "bad_count", Role::updated, Array(CW_I64, {1}));
        auto args = crosswave::make_args<Args>();
        args.u = tensor("u");
        args.delta = tensor("delta");
        args.a = tensor("A");
        args.b = tensor("B");
        args.c = tensor("C");
        args.d = tensor("D");
        args.z = tensor("z");
        args.delta_bias = tensor("delta_bias");
        args.state_slots = tensor("state_slots");
        args.out = tensor("out");
        args.bad_count = tensor("bad_count");
        args.padding_slot = switches_.padding_slot;
        args.softplus = switches_.softplus ? 1 : 0;
        args.normalize_b_c = switches_.normalize ? 1 : 0;
        args.epsilon = static_cast<float>(switches_.epsilon);
        return args;
    }

  private:
    Switches switches_;
    bool full_;
};

} // namespace problems::ssm
