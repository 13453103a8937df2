// `crosswave-bench tune`. docs/tuning.md is its manual.
#pragma once

#include "bench/run.hpp"

namespace bench {

// A request like `model` for each line, which is "OP key=value ...", blank, or a comment after a #.
std::vector<Request> parse_problem_list(std::string text, const Request& model);
std::vector<Request> read_problem_list(const std::string& path, const Request& model);

// Adds each problem's fastest right instance to the tuning file. False if any instance gave a wrong result.
bool tune(cw_handle handle, const std::vector<Request>& requests, const std::string& path);

} // namespace bench
