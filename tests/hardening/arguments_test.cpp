// One bad argument at a time: a status, a message that names it, and untouched outputs.
#include "hardening/spoils.hpp"
#include "hardening/trial.hpp"
#include "support/testing.hpp"

namespace hardening {
namespace {

using problems::Problem;

void for_each_specimen(const Row& row, const std::function<void(Problem&)>& check) {
    for (const char* keys : row.specimens) {
        INFO(test_command(row, "[arguments]") << "\n" << keys);
        check(*testing::make(row.operation, keys));
    }
}

bool is_refusal(cw_status status) { return status == CW_INVALID_ARGUMENT || status == CW_UNSUPPORTED; }

// Not as part of a longer name.
bool holds_word(const std::string& message, const std::string& word) {
    const auto joins = [&](size_t at) {
        return at < message.size() && (std::isalnum(message[at]) != 0 || message[at] == '_');
    };
    for (size_t at = message.find(word); at != std::string::npos; at = message.find(word, at + 1)) {
        if (word.empty() || (!joins(at - 1) && !joins(at + word.size()))) return true;
    }
    return false;
}

// What is wrong with the way that the library takes a spoiled call, or "".
std::string fault_in(Problem& problem, const Spoil& spoil, bool may_accept, bool& accepted) {
    size_t bytes = 0;
    size_t count = 0;
    const cw_status sized = spoil.call.workspace_size(&bytes);
    const cw_status explained = spoil.call.explain(nullptr, 0, &count);
    accepted = sized == CW_SUCCESS && spoil.outcome != Spoil::refused_by_run;
    if (accepted && !may_accept) return "it is accepted"; // and running it could do anything
    if (bytes > size_t{1} << 28) return "it wants a workspace of " + std::to_string(bytes) + " bytes";

    const Workspace workspace(problem.handle(), bytes);
    problem.reset();
    const std::string before = testing::written_bytes(problem);
    const cw_status status = spoil.call.run(workspace.data(), bytes);
    const std::string message = cw_last_error();
    if (spoil.outcome == Spoil::refused_by_run ? sized != CW_SUCCESS : status != sized || explained != sized) {
        return "the call and the queries disagree: " + message;
    }
    if (!workspace.guards_are_intact()) return "it writes outside the workspace";
    if (status == CW_SUCCESS) {
        accepted = true;
        if (!may_accept) return "it is accepted";
        if (const std::string input = changed_input(problem); !input.empty()) return "it changes the input " + input;
        return testing::stray_write(problem);
    }
    if (!is_refusal(status)) return std::string("the status is ") + cw_status_name(status) + ": " + message;
    if (!message.starts_with("cw_" + problem.library_operation() + ": ") || !holds_word(message, spoil.words)) {
        return "the message does not name '" + spoil.words + "': " + message;
    }
    return testing::written_bytes(problem) == before ? "" : "it is refused, but the outputs have changed";
}

TEST_CASE("one argument at a time is spoiled", "[arguments]") {
    for (const Row* row : chosen_rows()) {
        const std::vector<std::string_view> exceptions = split(row->accepts, ' ');
        std::set<std::string_view> unused(exceptions.begin(), exceptions.end());
        for_each_specimen(*row, [&](Problem& problem) {
            std::string faults;
            for (const Spoil& spoil : spoils_of(problem)) {
                INFO(spoil.label);
                const bool harmless = spoil.outcome == Spoil::harmless;
                bool accepted = false;
                const std::string fault =
                    fault_in(problem, spoil, harmless || matches(row->accepts, spoil.label), accepted);
                if (!fault.empty()) faults.append("\n").append(spoil.label).append(": ").append(fault);
                if (accepted && !harmless) {
                    std::erase_if(unused, [&](std::string_view pattern) { return matches(pattern, spoil.label); });
                }
            }
            CHECK(faults == "");
        });
        for (const std::string_view pattern : unused) FAIL_CHECK(row->operation << " no longer accepts " << pattern);
    }
}

void check_workspace_rules(Problem& problem) {
    RawCall call(problem);
    problem.reset();
    const std::string before = testing::written_bytes(problem);
    for (const cw_candidate& candidate : problem.candidates()) {
        if (candidate.refusal != nullptr) continue;
        INFO("instance " << candidate.instance);
        const size_t bytes = std::max<size_t>(candidate.workspace_bytes, 1);
        const Workspace workspace(problem.handle(), bytes + CW_WORKSPACE_ALIGNMENT);
        call.force(candidate.instance);
        testing::check_failure(call.run(nullptr, bytes), CW_INVALID_ARGUMENT, "workspace is null");
        testing::check_failure(call.run(workspace.data() + CW_WORKSPACE_ALIGNMENT / 2, bytes), CW_INVALID_ARGUMENT,
                               "must be aligned");
        if (candidate.workspace_bytes == 0) continue;
        testing::check_failure(call.run(workspace.data(), bytes - 1), CW_WORKSPACE_TOO_SMALL, std::to_string(bytes));
    }
    CHECK((testing::written_bytes(problem) == before));

    // With less and less, the best instance that fits runs, until none does.
    call.force(nullptr);
    for (size_t bytes = problem.workspace_size(nullptr); bytes-- > 0;
         bytes = problem.workspace_size(cw_last_instance())) {
        const Workspace workspace(problem.handle(), bytes);
        problem.reset();
        const cw_status status = call.run(workspace.data(), bytes);
        if (status != CW_SUCCESS) {
            testing::check_failure(status, CW_WORKSPACE_TOO_SMALL, "workspace_bytes");
            CHECK((testing::written_bytes(problem) == before));
            break;
        }
        REQUIRE(problem.workspace_size(cw_last_instance()) <= bytes);
        CHECK(workspace.guards_are_intact());
        CHECK(problem.verify() == "");
    }
}

TEST_CASE("a null, misaligned or short workspace", "[arguments]") {
    for (const Row* row : chosen_rows()) for_each_specimen(*row, check_workspace_rules);
}

void check_other_parameters(Problem& problem) {
    RawCall call(problem);
    size_t count = 0;
    testing::check_failure(call.workspace_size(nullptr), CW_INVALID_ARGUMENT, "bytes is null");
    testing::check_failure(call.explain(nullptr, 0, nullptr), CW_INVALID_ARGUMENT, "count is null");
    testing::check_failure(call.explain(nullptr, 1, &count), CW_INVALID_ARGUMENT, "capacity");

    const Workspace workspace(problem.handle(), problem.workspace_size(nullptr));
    const cw_device_info& device = *cw_get_device_info(problem.handle());
    const crosswave::Handle offline(device.architecture, device.compute_units, device.shared_memory_bytes);
    call.handle = offline;
    testing::check_failure(call.run(workspace.data(), workspace.bytes()), CW_NO_DEVICE, "offline");

    call.handle = problem.handle();
    call.set_struct_size(call.struct_size() + RawCall::spare_bytes);
    problem.reset();
    CHECK(call.run(workspace.data(), workspace.bytes()) == CW_SUCCESS);
    CHECK(problem.verify() == "");
}

TEST_CASE("null results, an offline handle, and a newer struct that sets nothing new", "[arguments]") {
    for (const Row* row : chosen_rows()) for_each_specimen(*row, check_other_parameters);
}

// Sizes that no memory holds can still be asked about, and the plans' arithmetic must not wrap.
std::string fault_in_query(const RawCall& call) {
    std::vector<cw_candidate> candidates(256);
    size_t count = 0;
    size_t bytes = 0;
    cw_status status = call.explain(candidates.data(), candidates.size(), &count);
    if (status == CW_SUCCESS) status = call.workspace_size(&bytes);
    if (status != CW_SUCCESS) {
        const bool names_a_rule = std::string_view(cw_last_error()).find("no instance") == std::string_view::npos;
        return is_refusal(status) && names_a_rule ? "" : cw_last_error();
    }
    candidates.resize(count);
    for (const cw_candidate& candidate : candidates) {
        const bool sound =
            std::isfinite(candidate.cost) && candidate.cost >= 0 && candidate.workspace_bytes <= INT64_MAX;
        if (candidate.refusal != nullptr || sound) continue;
        return std::string(candidate.instance) + " costs " + std::to_string(candidate.cost) + " with a workspace of " +
               std::to_string(candidate.workspace_bytes);
    }
    return "";
}

void check_huge_sizes(Problem& problem) {
    const RawCall call(problem);
    std::set<int64_t> sizes;
    for (const Field& field : call.fields()) {
        if (field.kind != Field::tensor) continue;
        for (const int64_t size : sizes_of(call.get<cw_tensor>(field.offset))) sizes.insert(size);
    }
    const auto check = [&](const std::map<int64_t, int64_t>& replacements) {
        std::string text;
        for (const auto& [from, to] : replacements) text += " " + std::to_string(from) + " to " + std::to_string(to);
        INFO("with sizes changed from" << text);
        const std::string fault = fault_in_query(resized(call, replacements));
        CHECK(fault == "");
        return fault.empty();
    };
    for (const int64_t first : sizes) {
        for (int bits = 16; bits < 56; ++bits) {
            if (!check({{first, int64_t{1} << bits}}) || !check({{first, (int64_t{1} << bits) - 1}})) return;
        }
        for (const int64_t second : sizes) {
            if (!check({{first, int64_t{1} << 53}, {second, 0}})) return;
            for (const auto& [bits, other_bits] : {std::pair{16, 16}, {24, 24}, {30, 12}, {30, 20}, {40, 10}}) {
                if (!check({{first, int64_t{1} << bits}, {second, int64_t{1} << other_bits}})) return;
            }
        }
    }
}

TEST_CASE("huge sizes are planned soundly, or refused by a rule", "[arguments][huge]") {
    for (const Row* row : chosen_rows()) for_each_specimen(*row, check_huge_sizes);
}

} // namespace
} // namespace hardening
