// Every operation inside a captured graph, and from 8 threads on 8 streams.
#include "hardening/trial.hpp"
#include "support/testing.hpp"

namespace hardening {
namespace {

// It comes first, so that the threads also race to load the instances' code.
TEST_CASE("different operations at once from 8 threads", "[streams]") {
    std::vector<std::unique_ptr<problems::Problem>> problems;
    for (const Row* row : chosen_rows()) {
        for (const char* keys : row->specimens) problems.push_back(testing::make(row->operation, keys));
    }
    testing::check_in_threads(problems);
}

TEST_CASE("every instance of every specimen in a graph", "[streams]") {
    for (const Row* row : chosen_rows()) {
        for (const char* keys : row->specimens) {
            const auto problem = testing::make(row->operation, keys);
            for (const cw_candidate& candidate : problem->candidates()) {
                INFO(row->operation << " " << keys << " --instance " << candidate.instance);
                if (candidate.refusal == nullptr) testing::check_in_graph(*problem, candidate.instance);
            }
        }
    }
}

TEST_CASE("each operation from 8 threads", "[streams]") {
    for (const Row* row : chosen_rows()) testing::check_in_threads(row->operation, row->specimens.front());
}

} // namespace
} // namespace hardening
