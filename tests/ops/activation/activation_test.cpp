#include "support/testing.hpp"

namespace {

using problems::Array;
using testing::Sweep;

constexpr const char* operations[] = {"gated_activation", "gated_activation_backward"};

TEST_CASE("every instance runs", "[small]") {
    for (const char* operation : operations) {
        Sweep sweep(operation);
        for (const char* keys : {"rows=5 n=24", "rows=3 n=40 dtype=f16 activation=gelu", "rows=3 n=7 dtype=f32"}) {
            sweep.check_repeatable(keys);
        }
        sweep.require_every_instance_ran();
    }
}

TEST_CASE("every activation, type and size", "[medium]") {
    for (const char* operation : operations) {
        Sweep sweep(operation);
        for (const std::string name : {"none", "relu", "gelu", "silu", "gelu_tanh", "squared_relu"}) {
            sweep.check("rows=33 n=136 dtype=f32 activation=" + name);
        }
        for (const char* keys : {"rows=0 n=8", "rows=3 n=0", "rows=1 n=1", "rows=300 n=8 in_place=1",
                                 "rows=9 n=48 up_dtype=f16 out_dtype=f32", "rows=9 n=48 gate.pad=48 up.order=1,0"}) {
            sweep.check(keys);
        }
    }
}

TEST_CASE("gates far from the bend give the straight parts' values and slopes", "[small]") {
    const std::vector<double> values = {-3e38, -1e20, -100, -21, -19, 0, 19, 21, 100, 1e20, 3e38};
    Array gate(CW_F32, {1, std::ssize(values)});
    for (int64_t index = 0; index < gate.count(); ++index) gate.set(index, values[index]);
    for (const char* operation : operations) {
        for (const std::string name : {"relu", "gelu", "silu", "gelu_tanh"}) {
            Sweep(operation).check(*testing::make(operation, "activation=" + name, {{"gate", gate}}));
        }
    }
}

} // namespace
