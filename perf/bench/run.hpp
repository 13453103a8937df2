// `crosswave-bench run`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "problems/problem.hpp"

namespace bench {

struct Request {
    std::string operation;
    std::vector<std::string> keys;
    std::vector<std::string> inputs; // NAME=FILE
    std::vector<std::string> outputs;
    std::string instance; // a name, a pattern such as "mma_*", "all", or empty for the library's choice
    std::string baseline;
    std::string baseline_problem; // "OP key=value ...", if the baseline does another problem than ours
    int repeats = 30;
    bool verify = false;
    bool graph = false;
    bool json = false;
    bool gate = false;        // waits for a line of input before the timing and after it
    bool shapes_only = false; // as in problems::Setup
};

struct Result {
    std::string instance;
    size_t workspace_bytes = 0;
    double bytes = 0;
    double flops = 0;
    std::optional<std::string> mismatch; // once verified; empty if all is right
    std::optional<double> microseconds;
    std::optional<double> baseline_microseconds;
};

std::unique_ptr<problems::Problem> make_problem(cw_handle handle, const Request& request);
// `wanted` is as Request::instance. An empty name stands for the library's choice.
std::vector<std::string> instances_to_run(const problems::Problem& problem, const std::string& wanted);
bool is_timed(const Request& request);
std::vector<Result> run(problems::Problem& problem, const Request& request);

} // namespace bench
