// crosswave-bench: runs, verifies and times the library's operations. docs/bench.md is its manual.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "bench/report.hpp"
#include "problems/problem.hpp"

namespace {

enum ExitStatus : uint8_t { success = 0, wrong_result = 1, bad_input = 2, device_failure = 3 };

void add_problem_options(CLI::App& command, bench::Request& request) {
    command.add_option("operation", request.operation, "One of those that `info` lists")->required();
    command.add_option("keys", request.keys, "key=value words that describe the problem");
    command.add_option("--in", request.inputs, "An operand's file")->type_name("NAME=FILE")->allow_extra_args(false);
}

void add_run_options(CLI::App& command, bench::Request& request) {
    command.add_option("--out", request.outputs, "Where to save an operand, as .npy")
        ->type_name("NAME=FILE")
        ->allow_extra_args(false);
    command.add_option("--instance", request.instance, "An instance's name, a pattern such as 'mma_*', or all");
    command.add_flag("--verify", request.verify, "Compare with the float64 reference");
    command.add_flag("--json", request.json, "Print a line of JSON for each instance");
    command.add_option("--repeats", request.repeats, "Timed runs on a GPU; 0 for none")->check(CLI::Range(0, 100000));
    command.add_flag("--graph", request.graph, "Time replays of a captured graph");
    auto* baseline = command.add_option("--baseline", request.baseline, "A peer to time beside ours");
    command.add_option("--baseline-problem", request.baseline_problem, "'OP key=value ...', if the peer's differs")
        ->needs(baseline);
}

ExitStatus run_command_line(int count, char** words) {
    CLI::App app("Runs, verifies and times Crosswave's operations", "crosswave-bench");
    app.require_subcommand(1)->fallthrough();
    int device = 0;
    app.add_option("--device", device, "The GPU's index");

    bench::Request request;
    CLI::App* info = app.add_subcommand("info", "Describe the build and the device");
    info->add_flag("--json", request.json, "Print one line of JSON");
    CLI::App* list = app.add_subcommand("list", "List the instances for this device");
    list->add_option("operation", request.operation, "Only this operation's");
    CLI::App* explain = app.add_subcommand("explain", "Show which instance would run, and why the others would not");
    add_problem_options(*explain, request);
    CLI::App* run = app.add_subcommand("run", "Run one problem");
    add_problem_options(*run, request);
    add_run_options(*run, request);
    try {
        app.parse(count, words);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? success : bad_input;
    }

    const crosswave::Handle handle(device);
    ExitStatus status = success;
    if (info->parsed()) bench::print_info(handle, request.json);
    if (list->parsed()) bench::print_instances(handle, request.operation);
    if (explain->parsed()) bench::print_candidates(bench::explain(handle, request));
    if (run->parsed()) {
        for (const bench::Result& result : bench::run(handle, request)) {
            bench::print_result(handle, request, result);
            if (result.mismatch && !result.mismatch->empty()) status = wrong_result;
        }
    }
    return status;
}

int report(const char* message, ExitStatus status) {
    std::fprintf(stderr, "crosswave-bench: %s\n", message);
    return status;
}

} // namespace

int main(int count, char** words) {
    try {
        return run_command_line(count, words);
    } catch (const problems::BadInput& error) {
        return report(error.what(), bad_input);
    } catch (const crosswave::Error& error) {
        const cw_status status = error.status();
        const bool ours = status == CW_NO_DEVICE || status == CW_DEVICE_ERROR || status == CW_INTERNAL_ERROR;
        return report(error.what(), ours ? device_failure : bad_input);
    } catch (const std::bad_alloc&) {
        return report("the problem does not fit in the host's memory", bad_input);
    } catch (const std::exception& error) {
        return report(error.what(), wrong_result);
    }
}
