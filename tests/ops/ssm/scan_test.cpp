// The results of the scan, its gradients and the decode step.
#include "problems/ssm/ssm_problem.hpp"
#include "support/testing.hpp"

namespace {

using problems::Array;
using problems::Operand;
using testing::Sweep;

const std::string forward = "selective_scan";
const std::string backward = "selective_scan_backward";
const std::string update = "selective_state_update";

// Everything that a Mamba block uses.
const std::string mamba = "full=1 softplus=1 ";

void check_both(const std::string& keys, const std::string& forward_keys = "", const std::string& backward_keys = "") {
    Sweep(forward).check(keys + " " + forward_keys);
    Sweep(backward).check(keys + " " + backward_keys);
}

TEST_CASE("every instance runs", "[small]") {
    Sweep scan(forward);
    scan.check_repeatable(mamba + "channels=20 length=40 initial_state=1 checkpoints=1");
    scan.check("channels=6 length=35 states=8 dtype=f16 layout=channel_last normalize=1 y=1");
    scan.check("channels=3 length=19 states=3 dtype=f32 complex=1 lengths=17");
    scan.require_every_instance_ran();

    Sweep gradients(backward);
    gradients.check_repeatable(mamba + "channels=20 length=40 initial_state=1 dlast_state=1");
    gradients.check("channels=6 length=19 states=8 dtype=f32 layout=channel_last normalize=1 checkpoints=0 lengths=18");
    gradients.check("channels=3 length=19 states=3 dtype=f16 complex=1");
    gradients.require_every_instance_ran();

    Sweep step(update);
    step.check_repeatable(mamba + "batch=2 channels=40");
    step.check("batch=2 heads=2 channels=5 states=20 state_dtype=bf16 pool=3 state_slots=2,-1 normalize=1");
    step.require_every_instance_ran();
}

TEST_CASE("empty and unit sizes", "[medium]") {
    // With no tokens the state and its gradient pass through; with no sequences the weights' gradients are zero.
    for (const char* sizes : {"batch=0", "channels=0", "length=0", "states=0", "channels=1 length=1 states=1",
                              "length=1", "channels=1", "sequence_starts=3", "batch=0 constant=both"}) {
        check_both(mamba + "channels=4 length=5 initial_state=1 " + sizes, "checkpoints=1", "dlast_state=1");
    }
    Sweep(backward).check("batch=0 checkpoints=0");
    for (const char* sizes : {"batch=0", "channels=0", "heads=0", "states=0", "channels=1 states=1"}) {
        Sweep(update).check(mamba + sizes);
    }
}

TEST_CASE("every type in both layouts", "[medium]") {
    for (const char* dtype : {"f16", "bf16", "f32"}) {
        for (const char* layout : {"time", "channel_last"}) {
            check_both(mamba + "channels=72 length=72 dtype=" + dtype + " layout=" + layout, "checkpoints=1 y=1",
                       "out=1");
        }
    }
}

// Whole tiles after the first two take a loop of their own. The last 8 channels do not fill a wave, and miss it.
TEST_CASE("many whole tiles between ragged ends", "[medium]") {
    for (const char* keys :
         {"dtype=bf16", "dtype=f16 layout=channel_last normalize=1", "dtype=f32", "dtype=f32 layout=channel_last"}) {
        check_both(mamba + "channels=24 length=240 sequence_starts=5,201,240 " + keys, "checkpoints=1 y=1");
    }
    Sweep(forward).check("channels=16 length=160 dtype=bf16");
}

TEST_CASE("each option alone", "[medium]") {
    for (const char* keys : {"", "D=1", "z=1", "delta_bias=1", "softplus=1", "normalize=1", "normalize=1 epsilon=0",
                             "groups=3 batch=2", "initial_state=1 state_dtype=bf16", "full=1 vector_dtype=f16"}) {
        check_both(std::string("channels=6 length=37 dtype=f32 ") + keys);
    }
    Sweep(forward).check("channels=6 length=37 last_state=0");
    Sweep(backward).check("channels=6 length=37 dlast_state=1");
}

TEST_CASE("any number of states", "[medium]") {
    for (const char* states : {"1", "4", "5", "12", "17", "64", "256"}) {
        check_both(mamba + "channels=5 length=21 dtype=f32 normalize=1 initial_state=1 states=" + states,
                   "checkpoints=1");
    }
    check_both(mamba + "channels=140 groups=2 length=18 states=9");
}

TEST_CASE("more states than a bank holds", "[medium]") {
    const std::string base = mamba + "channels=6 groups=2 initial_state=1 bad_count=1 ";
    check_both(base + "length=100 states=32 dtype=f16", "checkpoints=1 y=1", "out=1 dlast_state=1");
    check_both(base + "length=70 states=36 dtype=f32 sequence_starts=1,18,35,99 layout=channel_last", "",
               "checkpoints=0");
    check_both("batch=2 channels=3 length=20 states=40 lengths=20,7", "overwrite=u update_state=1 initial_state=1");
    check_both(mamba + "channels=2 length=18 states=256 dtype=f32", "checkpoints=1");
}

TEST_CASE("few or odd states, over several rounds of runs", "[medium]") {
    const std::string base = mamba + "initial_state=1 decay=0.05 ";
    for (const char* keys : {"channels=8 groups=4 length=784 states=1 dtype=f32", "channels=70 length=49 states=1",
                             "channels=3 length=600 states=2 sequence_starts=3,290,290,599 dtype=f16",
                             "channels=2 length=300 states=7 layout=channel_last", "channels=9 length=20 states=255"}) {
        check_both(base + keys, "checkpoints=1 y=1", "dlast_state=1 out=1");
    }
}

TEST_CASE("constant and complex coefficients", "[medium]") {
    for (const char* constant : {"none", "B", "C", "both"}) {
        for (const char* numbers : {"complex=0", "complex=1 decay=3"}) {
            check_both(mamba + "batch=2 channels=6 groups=2 length=21 states=5 dtype=f32 initial_state=1 " + numbers +
                           " constant=" + constant,
                       "checkpoints=1", "dlast_state=1");
        }
    }
    check_both("channels=18 length=20 complex=1 layout=channel_last sequence_starts=1,7,19", "", "checkpoints=0");
}

TEST_CASE("lengths, packed sequences and slots", "[medium]") {
    const std::string base = mamba + "channels=6 length=104 dtype=f32 initial_state=1 ";
    for (const char* keys : {
             "batch=4 lengths=104,0,33,16",
             "sequence_starts=0,1,1,16,45,104 normalize=1",
             "sequence_starts=3,40,96 layout=channel_last dtype=bf16 index_dtype=i64",
             "sequence_starts=0,24,31,70,104 pool=6 state_slots=5,-1,0,2 has_initial_state=1,1,0,1 dtype=f16",
             "batch=3 pool=4 state_slots=3,0,1 padding_slot=0 lengths=50,50,104 state_dtype=f16",
         }) {
        check_both(base + keys, "checkpoints=1 y=1", "dlast_state=1 out=1");
    }
    Sweep(backward).check(base + "sequence_starts=5,21,104 pool=3 state_slots=2,0 checkpoints=0");
}

TEST_CASE("serving in place", "[medium]") {
    for (const char* overwritten : {"u", "delta", "z"}) {
        Sweep(forward).check(mamba + "channels=8 length=136 sequence_starts=0,9,20,136 pool=5 state_slots=4,-1,1 " +
                             "has_initial_state=0,1,1 update_state=1 state_dtype=bf16 overwrite=" + overwritten);
        Sweep(update).check(mamba + "batch=3 channels=130 overwrite=" + overwritten);
    }
}

TEST_CASE("bad indices are clamped or skipped, and counted", "[medium]") {
    const std::string base = "channels=4 length=40 initial_state=1 bad_count=1 ";
    check_both(base + "batch=3 lengths=-5,2147483647,7");
    check_both(base + "sequence_starts=-9,10,4611686018427387904,41 index_dtype=i64");
    check_both(base + "sequence_starts=12,5");
    check_both(base + "batch=3 pool=2 state_slots=2,1,-7");
    Sweep(update).check("batch=4 pool=3 state_slots=3,1,-1,2147483647 bad_count=1");
}

TEST_CASE("any alignment and any strides", "[medium]") {
    for (const char* keys :
         {"u.offset=1 delta.pad=1 z.step=3", "u.order=0,2,1 z.order=0,2,1 z.pad=12 B.order=0,2,1 B.pad=9",
          "u.order=1,0,2 delta.order=2,1,0 A.order=1,0 C.step=2 D.step=2 initial_state.order=2,0,1",
          "layout=channel_last u.offset=1 delta.pad=1", "layout=channel_last groups=4",
          "u.strides=0,0,1 delta.strides=0,1,0 B.strides=0,1,0 A.strides=0,1"}) {
        check_both(mamba + "batch=2 channels=12 length=40 initial_state=1 " + keys);
    }
    check_both(mamba + "channels=64 length=50 dtype=f32 u.step=2 delta.step=2 z.step=2", "out.step=2",
               "dout.step=2 du.step=2 ddelta.step=2 dz.step=2");
    check_both(mamba + "channels=12 length=40", "out.offset=3 last_state.step=2 checkpoints=1 checkpoints.offset=1",
               "dout.pad=3 du.order=0,2,1 ddelta.step=2 dA.order=1,0 dB.order=2,1,0");
    for (const char* keys :
         {"state.offset=1", "state.order=0,2,1", "A.order=1,0", "u.step=3 out.step=2 B.strides=0,1"}) {
        Sweep(update).check(mamba + "batch=2 channels=12 " + keys);
    }
}

TEST_CASE("offsets beyond 32 bits", "[medium]") {
    check_both("batch=2 channels=2 length=8 states=4 u.strides=4294967296,8,1 B.strides=4294967296,8,1",
               "out.strides=4294967296,8,1", "ddelta.strides=4294967296,8,1");
    check_both("channels=2 length=2 states=4 u.strides=0,4294967296,1 delta.strides=0,1,4294967296");
    Sweep(update).check("batch=2 channels=4 state.strides=4294967296,16,1");
}

TEST_CASE("long memories, across many chunks", "[medium]") {
    check_both(mamba + "channels=2 length=1500 states=4 dtype=f32 decay=0.01 initial_state=1", "checkpoints=1",
               "dlast_state=1");
}

TEST_CASE("backward repeats, from any instance's checkpoints or none", "[medium]") {
    // Every chip runs this against one reference, so wave 64 agrees with wave 32 at a length of three waves.
    const std::string keys = mamba + "channels=10 length=192 dtype=f32 forward=";
    for (const std::string& instance : crosswave::instances(testing::handle(), forward)) {
        Sweep(backward).check(keys + instance);
    }
    Sweep(backward).check_repeatable(mamba + "batch=2 channels=130 length=20 states=8 checkpoints=0");
}

TEST_CASE("the decode step", "[medium]") {
    for (const char* keys :
         {"channels=300", "channels=130 state_dtype=f16 dtype=f32", "channels=24 groups=3 normalize=1",
          "channels=9 states=256 normalize=1", "channels=9 states=7 a_dtype=bf16 vector_dtype=f16",
          "heads=4 groups=2 channels=20 states=64 out_dtype=f32 state_dtype=bf16",
          "heads=3 channels=8 states=128 A.strides=1,0,0 delta.strides=3,1,0 delta_bias.strides=1,0",
          "pool=5 state_slots=4,0,2 padding_slot=0 index_dtype=i64", "full=0 softplus=0 dtype=f16"}) {
        Sweep(update).check(mamba + "batch=3 " + keys);
    }
}

TEST_CASE("seeded random problems", "[medium]") {
    problems::Random random(2026);
    const auto number = [&](int64_t least, int64_t most) { return std::to_string(random.integer(least, most)); };
    for (int round = 0; round < (testing::on_emulator() ? 6 : 40); ++round) {
        const int64_t groups = random.integer(1, 2);
        std::string keys = "seed=" + number(0, 999) + " groups=" + std::to_string(groups);
        keys += " channels=" + std::to_string(groups * random.integer(1, testing::on_emulator() ? 12 : 100));
        keys += " length=" + number(40, 130);
        keys += random.pick({" dtype=f16", " dtype=bf16", " dtype=f32"});
        keys += random.pick({" states=16", " states=16", " states=8", " states=19", " states=1", " states=24"});
        keys += random.pick({"", " batch=2", " batch=2 lengths=40,9", " sequence_starts=0,7,39"});
        for (const char* option : {" D=1", " z=1", " delta_bias=1", " softplus=1", " normalize=1", " initial_state=1",
                                   " layout=channel_last", " u.pad=8", " delta.offset=2"}) {
            if (random.chance(0.5)) keys += option;
        }
        check_both(keys, "checkpoints=1", random.pick({"checkpoints=0", "dlast_state=1"}));
    }
}

// The reference's gradients, against central differences of its own forward pass.
class GradientCheck {
  public:
    explicit GradientCheck(const std::string& keys) {
        const auto problem = testing::make(backward, keys + " dlast_state=1 initial_state=1 checkpoints=0");
        auto& scan = dynamic_cast<problems::ssm::SsmProblem&>(*problem);
        switches_ = scan.switches();
        for (const Operand& operand : problem->operands()) {
            if (operand.role() != problems::Role::input) continue;
            const cw_dtype dtype = operand.values().dtype();
            const cw_dtype widest = problems::is_complex(dtype) ? CW_C128 : CW_F64;
            inputs_[operand.name()] = operand.values().converted(problems::is_floating(dtype) ? widest : dtype);
        }
        const auto& sizes = inputs_.at("u").sizes();
        sequences_ = scan.read_sequences(sizes[0], sizes[2], switches_.padding_slot, INT64_MAX);
    }

    void run(int64_t groups) {
        std::map<std::pair<std::string, int64_t>, std::complex<double>> gradients;
        const problems::ssm::Emit keep = [&](const std::string& name, int64_t index, const auto& estimate) {
            gradients[{name, index}] = estimate.value;
        };
        problems::ssm::Reference model = reference();
        for (int64_t channel = 0; channel < channels(); ++channel) model.channel_gradients(channel, keep);
        for (const auto& sequence : model.sequences()) {
            for (int64_t group = 0; group < groups; ++group) model.token_gradients(sequence, group, INT64_MAX, keep);
        }
        for (const std::string name : {"u", "delta", "A", "B", "C", "D", "z", "delta_bias", "initial_state"}) {
            Array& array = inputs_.at(name);
            double worst = 0;
            for (int64_t index = 0; index < array.count(); ++index) {
                const double imaginary = problems::is_complex(array.dtype()) ? slope(array, index, {0, 1}) : 0;
                const std::complex<double> measured(slope(array, index, 1), imaginary);
                worst = std::max(std::abs(measured - gradients[{"d" + name, index}]), worst);
            }
            INFO("the gradient of " << name);
            CHECK(worst < 1e-7);
        }
    }

  private:
    [[nodiscard]] int64_t channels() const { return inputs_.at("u").sizes()[1]; }

    [[nodiscard]] problems::ssm::Reference reference() const {
        std::map<std::string, const Array*> inputs;
        for (const auto& [name, array] : inputs_) inputs[name] = &array;
        return {inputs, switches_, sequences_};
    }

    // The function whose gradients the backward pass computes.
    [[nodiscard]] double loss() const {
        double sum = 0;
        problems::ssm::Reference model = reference();
        for (const auto& sequence : model.sequences()) {
            for (int64_t channel = 0; channel < channels(); ++channel) {
                model.forward(sequence, channel, [&](const std::string& name, int64_t index, const auto& estimate) {
                    if (name != "out" && name != "last_state") return;
                    sum += std::real(std::conj(inputs_.at("d" + name).complex_at(index)) * estimate.value);
                });
            }
        }
        return sum;
    }

    double slope(Array& array, int64_t index, std::complex<double> direction) const {
        constexpr double step = 1e-6;
        const std::complex<double> centre = array.complex_at(index);
        array.set_complex(index, centre + step * direction);
        const double above = loss();
        array.set_complex(index, centre - step * direction);
        const double below = loss();
        array.set_complex(index, centre);
        return (above - below) / (2 * step);
    }

    std::map<std::string, Array> inputs_;
    problems::ssm::Switches switches_{};
    std::vector<problems::Sequence> sequences_;
};

TEST_CASE("the reference's gradients are its finite differences", "[medium]") {
    // With the norm, these are the gradients of Falcon-Mamba's unfused model, which the original's fused path lacks.
    for (const char* keys :
         {"batch=2", "batch=2 softplus=0 lengths=3,6", "normalize=1", "constant=B", "constant=both", "complex=1",
          "complex=1 constant=both", "sequence_starts=1,3,3,6 has_initial_state=1,1,0"}) {
        INFO(keys);
        GradientCheck(mamba + "channels=4 groups=2 length=6 states=3 " + keys).run(2);
    }
}

TEST_CASE("more channels or rows than a grid's second axis allows", "[large]") {
    check_both("channels=70000 length=2 states=4");
    Sweep(update).check("batch=70000 channels=2 states=4");
}

} // namespace
