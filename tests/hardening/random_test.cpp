// Random shapes, strides, alignments, types and options: every instance against the reference.
#include "hardening/extreme_values.hpp"
#include "hardening/settings.hpp"
#include "hardening/trial.hpp"
#include "support/testing.hpp"

namespace hardening {
namespace {

using Kind = RandomProblem::Kind;

TEST_CASE("every operation has a row, and its specimens run it", "[random]") {
    for (const Row* row : chosen_rows()) {
        for (const char* keys : row->specimens) {
            INFO("crosswave-bench run " << row->operation << " " << keys);
            const auto problem = testing::make(row->operation, keys);
            CHECK(problem->library_operation() == row->operation);
            CHECK_FALSE(problem->candidates().empty());
        }
    }
}

TEST_CASE("every floating-point input is in its row's extremes", "[random][extreme]") {
    for (const Row* row : chosen_rows()) {
        for (const char* keys : row->specimens) {
            const auto problem = testing::make(row->operation, keys);
            std::string missing;
            for (const problems::Operand& operand : problem->operands()) {
                const auto names_it = [&](const Extreme& entry) { return matches(entry.operands, operand.name()); };
                if (is_floating_input(operand) && std::ranges::none_of(row->extremes, names_it))
                    missing += " " + operand.name();
            }
            INFO(row->operation << " " << keys);
            CHECK(missing == "");
        }
    }
}

// While it lives, the emulator runs blocks, waves and lanes the other way round.
class OtherOrder {
  public:
    OtherOrder() { setenv(variable, before_ == "forward" ? "reverse" : "forward", 1); }
    ~OtherOrder() { setenv(variable, before_.c_str(), 1); }
    OtherOrder(const OtherOrder&) = delete;
    OtherOrder& operator=(const OtherOrder&) = delete;

  private:
    static constexpr const char* variable = "CROSSWAVE_EMU_ORDER";
    std::string before_ = setting(variable, "forward");
};

std::string fault_in_instance(problems::Problem& problem, const char* instance, bool must_repeat) {
    problem.run(instance);
    if (std::string fault = problem.verify() + testing::stray_write(problem); !fault.empty()) return fault;
    if (const std::string input = changed_input(problem); !input.empty()) return "it changes the input " + input;
    if (!must_repeat) return "";
    const std::string first = testing::written_bytes(problem);
    const OtherOrder other_order;
    problem.run(instance);
    return testing::written_bytes(problem) == first ? "" : "a second run gives other bits " + problem.verify();
}

void check_instances(const RandomProblem& drawn, std::set<std::string>& unreached) {
    const auto problem = drawn.make();
    const std::vector<cw_candidate> candidates = problem->candidates();
    if (candidates.empty()) CHECK(fault_in_instance(*problem, nullptr, false) == ""); // there is nothing to compute
    CHECK(std::ranges::count(candidates, 1, &cw_candidate::selected) == (candidates.empty() ? 0 : 1));
    for (const cw_candidate& candidate : candidates) {
        if (candidate.refusal != nullptr) continue;
        INFO("instance " << candidate.instance);
        const bool allows_atomics = drawn.keys().find("atomics=1") != std::string::npos;
        CHECK(fault_in_instance(*problem, candidate.instance, !allows_atomics) == "");
        unreached.erase(candidate.instance);
    }
}

TEST_CASE("random problems", "[random]") {
    const Seeds seeds(testing::on_emulator() ? 16 : 60);
    for (const Row* row : chosen_rows()) {
        const std::vector<std::string> instances = crosswave::instances(testing::handle(), row->operation);
        std::set<std::string> unreached(instances.begin(), instances.end());
        for (int64_t seed = seeds.first; seed < seeds.end; ++seed) {
            const RandomProblem drawn(*row, seed, testing::on_emulator() ? Kind::far_strides : Kind::ordinary);
            INFO(drawn.bench_command());
            CHECK_NOTHROW(check_instances(drawn, unreached));
        }
        if (seeds.end - seeds.first < 100) continue;
        for (const std::string& name : unreached) WARN("no problem reached " << name << " of " << row->operation);
    }
}

TEST_CASE("random problems with huge and tiny values, and constant and masked rows", "[random][extreme]") {
    const Seeds seeds(testing::on_emulator() ? 10 : 60);
    std::set<std::string> unreached;
    for (const Row* row : chosen_rows()) {
        for (int64_t seed = seeds.first; seed < seeds.end && !row->extremes.empty(); ++seed) {
            const RandomProblem drawn(*row, seed, Kind::extreme_values);
            INFO(drawn.bench_command());
            CHECK_NOTHROW(check_instances(drawn, unreached));
        }
    }
}

} // namespace
} // namespace hardening
