// `crosswave-bench check`.
#pragma once

#include "bench/run.hpp"

namespace bench {

// Problems that between them reach every instance of every chip; with an operation, only its own.
std::vector<Request> problems_to_check(const std::string& operation);

// Prints each check as a command, and then any instance that none reaches.
void list_checks(int device, const std::vector<Request>& requests);

// Verifies each instance that takes each problem, and writes the report. Returns whether all were right.
// The process must not have used a GPU yet.
bool check(int device, const std::vector<Request>& requests, const std::string& report_path);

} // namespace bench
