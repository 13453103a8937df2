#include "bench/report.hpp"

#include <cstdio>

#include "bench/peer.hpp"

namespace bench {
namespace {

void print_line(const Json& line) { std::puts(to_text(line).c_str()); }

Json or_null(const std::optional<double>& value) { return value ? Json(std::round(*value * 1000) / 1000) : Json(); }

} // namespace

std::string to_text(const Json& value, int indent) {
    return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json describe(cw_handle handle) {
    const cw_device_info& device = *cw_get_device_info(handle);
    std::set<std::string> peer_names;
    for (const Peer& peer : peers()) peer_names.insert(peer.name);
    return {{"version", cw_version()},
            {"backend", cw_backend()},
            {"built_for", cw_built_architectures()},
            {"device", device.name},
            {"architecture", device.architecture},
            {"compute_units", device.compute_units},
            {"wave_size", device.wave_size},
            {"shared_memory_bytes", device.shared_memory_bytes},
            {"memory_bytes", device.memory_bytes},
            {"operations", problems::Problem::operations()},
            {"peers", peer_names}};
}

void print_info(cw_handle handle, bool json) {
    const Json info = describe(handle);
    if (json) return print_line(info);
    for (const auto& item : info.items()) {
        std::printf("%-20s", item.key().c_str());
        for (const Json& value : item.value()) {
            std::printf(" %s", (value.is_string() ? value.get<std::string>() : value.dump()).c_str());
        }
        std::puts("");
    }
}

void print_instances(cw_handle handle, const std::string& operation) {
    // The bench's "spmv" may stand for several of the library's operations, such as "spmv_csr".
    bool found = false;
    for (const std::string& name : crosswave::operations()) {
        if (!operation.empty() && name != operation && !name.starts_with(operation + "_")) continue;
        found = true;
        for (const std::string& instance : crosswave::instances(handle, name)) {
            std::printf("%s %s\n", name.c_str(), instance.c_str());
        }
    }
    if (!found) throw problems::BadInput("there is no operation '" + operation + "'");
}

void print_candidates(const problems::Problem& problem) {
    const std::vector<cw_candidate> candidates = problem.candidates();
    if (candidates.empty()) {
        std::puts("there is nothing to compute");
        return;
    }
    std::printf("%s %s\n", problem.library_operation().c_str(), cw_explained_problem());
    for (const cw_candidate& candidate : candidates) {
        std::printf("%c %-32s ", candidate.selected != 0 ? '*' : ' ', candidate.instance);
        if (candidate.refusal != nullptr) {
            std::printf("refuses: %s\n", candidate.refusal);
        } else {
            std::printf("cost %.1f, workspace %zu bytes\n", candidate.cost, candidate.workspace_bytes);
        }
    }
}

void print_result(cw_handle handle, const Request& request, const Result& result) {
    const char* device = cw_get_device_info(handle)->name;
    if (request.json) {
        Json line = {{"operation", request.operation},
                     {"device", device},
                     {"instance", result.instance},
                     {"us", or_null(result.microseconds)},
                     {"baseline", request.baseline.empty() ? Json() : Json(request.baseline)},
                     {"baseline_us", or_null(result.baseline_microseconds)},
                     {"workspace_bytes", result.workspace_bytes},
                     {"bytes", result.bytes},
                     {"flops", result.flops},
                     {"verified", result.mismatch ? Json(result.mismatch->empty()) : Json()}};
        if (result.mismatch && !result.mismatch->empty()) line["mismatch"] = *result.mismatch;
        return print_line(line);
    }

    std::printf("%s on %s: %s, workspace %zu bytes", request.operation.c_str(), device,
                result.instance.empty() ? "nothing to compute" : result.instance.c_str(), result.workspace_bytes);
    if (result.microseconds) {
        const double time = *result.microseconds;
        std::printf(", %.1f us, %.0f GB/s", time, result.bytes / time / 1e3);
        if (result.flops != 0) std::printf(", %.1f TFLOP/s", result.flops / time / 1e6);
        if (const auto& baseline = result.baseline_microseconds) {
            std::printf(", %.2f x %s (%.1f us)", *baseline / time, request.baseline.c_str(), *baseline);
        }
    }
    if (result.mismatch)
        std::printf(", %s%s", result.mismatch->empty() ? "verified" : "WRONG: ", result.mismatch->c_str());
    std::puts("");
}

} // namespace bench
