// What the bench tool prints.
#pragma once

#include "bench/run.hpp"

namespace bench {

void print_info(cw_handle handle, bool json);
void print_instances(cw_handle handle, const std::string& operation);
void print_candidates(const problems::Problem& problem);
void print_result(cw_handle handle, const Request& request, const Result& result);

} // namespace bench
