// What the bench tool prints.
#pragma once

#include <nlohmann/json.hpp>

#include "bench/run.hpp"

namespace bench {

using Json = nlohmann::ordered_json;

std::string to_text(const Json& value, int indent = -1);
// The build and the device.
Json describe(cw_handle handle);

void print_info(cw_handle handle, bool json);
void print_instances(cw_handle handle, const std::string& operation);
void print_candidates(const problems::Problem& problem);
void print_result(cw_handle handle, const Request& request, const Result& result);

} // namespace bench
