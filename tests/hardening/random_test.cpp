// Random shapes, strides, alignments, types and options: every instance against the reference.
#include "hardening/settings.hpp"
#include "hardening/trial.hpp"
#include "support/testing.hpp"

namespace hardening {
namespace {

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

void check_instances(const Row& row, problems::Problem& problem) {
    testing::Sweep(row.operation).check(problem);
    CHECK(changed_input(problem) == "");
    CHECK(stray_write(problem) == "");
}

TEST_CASE("random problems", "[random]") {
    const Seeds seeds(testing::on_emulator() ? 30 : 60);
    for (const Row* row : chosen_rows()) {
        for (int64_t seed = seeds.first; seed < seeds.end; ++seed) {
            const RandomProblem drawn(*row, seed);
            INFO(drawn.bench_command());
            CHECK_NOTHROW(check_instances(*row, *drawn.make()));
        }
    }
}

} // namespace
} // namespace hardening
