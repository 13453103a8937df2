// crosswave-bench: runs, verifies and times the library's operations. docs/bench.md is its manual.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>

#include "bench/check.hpp"
#include "bench/report.hpp"
#include "bench/tune.hpp"

namespace {

enum ExitStatus : uint8_t { success = 0, wrong_result = 1, bad_input = 2, device_failure = 3 };

// Returns the operation's option.
CLI::Option* add_problem_options(CLI::App& command, bench::Request& request) {
    CLI::Option* operation = command.add_option("operation", request.operation, "One of those that `info` lists");
    command.add_option("keys", request.keys, "key=value words that describe the problem");
    command.add_option("--in", request.inputs, "An operand's file")->type_name("NAME=FILE")->allow_extra_args(false);
    return operation;
}

void add_timing_options(CLI::App& command, bench::Request& request) {
    command.add_option("--instance", request.instance, "An instance's name, a pattern such as 'mma_*', or all");
    command.add_flag("--json", request.json, "Print a line of JSON for each instance");
    command.add_option("--repeats", request.repeats, "Timed runs on a GPU; 0 for none")->check(CLI::Range(0, 100000));
    command.add_flag("--graph", request.graph, "Time replays of a captured graph");
}

void add_run_options(CLI::App& command, bench::Request& request) {
    add_problem_options(command, request)->required();
    add_timing_options(command, request);
    command.add_option("--out", request.outputs, "Where to save an operand, as .npy")
        ->type_name("NAME=FILE")
        ->allow_extra_args(false);
    command.add_flag("--verify", request.verify, "Compare with the float64 reference");
    command.add_flag("--gate", request.gate, "Print 'waiting' and read a line, before the timing and after it");
    auto* baseline = command.add_option("--baseline", request.baseline, "A peer to time beside ours");
    command.add_option("--baseline-problem", request.baseline_problem, "'OP key=value ...', if the peer's differs")
        ->needs(baseline);
}

struct TuningFiles {
    std::string problems;
    std::string out;
};

void add_tune_options(CLI::App& command, bench::Request& request, TuningFiles& files) {
    CLI::Option* operation = add_problem_options(command, request);
    add_timing_options(command, request);
    command.add_option("--problems", files.problems, "A file with 'OP key=value ...' on each line")
        ->type_name("FILE")
        ->excludes(operation)
        ->excludes("--in");
    command.add_option("--out", files.out, "The tuning file; its other entries are kept")
        ->type_name("FILE")
        ->required();
}

ExitStatus tune_problems(cw_handle handle, const bench::Request& request, const TuningFiles& files) {
    if (request.operation.empty() && files.problems.empty()) {
        throw problems::BadInput("tune needs an operation with its keys, or --problems FILE");
    }
    const auto requests = files.problems.empty() ? std::vector{request} : read_problem_list(files.problems, request);
    return bench::tune(handle, requests, files.out) ? success : wrong_result;
}

struct CheckOptions {
    std::string operation;
    std::string problems;
    std::string out = "crosswave-check.json";
    bool lists = false;
};

void add_check_options(CLI::App& command, CheckOptions& options) {
    CLI::Option* operation = command.add_option("operation", options.operation, "Only this operation's");
    command.add_option("--problems", options.problems, "Your own, with 'OP key=value ...' on each line")
        ->type_name("FILE")
        ->excludes(operation);
    command.add_option("--out", options.out, "The report")->type_name("FILE")->capture_default_str();
    command.add_flag("--list", options.lists, "Print each check's command, and run none");
}

ExitStatus check_instances(int device, const CheckOptions& options) {
    const auto requests = options.problems.empty() ? bench::problems_to_check(options.operation)
                                                   : bench::read_problem_list(options.problems, {});
    if (!options.lists) return bench::check(device, requests, options.out) ? success : wrong_result;
    bench::list_checks(device, requests);
    return success;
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
    add_problem_options(*explain, request)->required();
    CLI::App* run = app.add_subcommand("run", "Run one problem");
    add_run_options(*run, request);
    TuningFiles files;
    CLI::App* tune = app.add_subcommand("tune", "Time every instance, and record the fastest in a tuning file");
    add_tune_options(*tune, request, files);
    CheckOptions check_options;
    CLI::App* check = app.add_subcommand("check", "Verify every instance on this device, and write a report");
    add_check_options(*check, check_options);
    try {
        app.parse(count, words);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? success : bad_input;
    }

    if (check->parsed()) return check_instances(device, check_options);
    // The file may not exist yet, or not know this card; and the untuned choice is the one to beat.
    if (tune->parsed()) unsetenv("CROSSWAVE_TUNING_FILE");
    const crosswave::Handle handle(device);
    if (tune->parsed()) return tune_problems(handle, request, files);
    ExitStatus status = success;
    request.shapes_only = explain->parsed();
    if (info->parsed()) bench::print_info(handle, request.json);
    if (list->parsed()) bench::print_instances(handle, request.operation);
    if (explain->parsed()) bench::print_candidates(*bench::make_problem(handle, request));
    if (run->parsed()) {
        for (const bench::Result& result : bench::run(*bench::make_problem(handle, request), request)) {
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
