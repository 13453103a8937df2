// A faulty kernel may hang, spoil the runtime's context or end the process. So a child process does the checks and
// logs each before it starts, and after a fault another takes up the rest.
#include "bench/check.hpp"

#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <sstream>

#include "bench/report.hpp"
#include "bench/tune.hpp"
#include "problems/io/output_file.hpp"

namespace bench {

extern const char* const kernel_compiler;
extern const char* const checked_problems;

namespace {

constexpr unsigned most_seconds = 300; // for one instance

struct Position {
    size_t problem = 0;
    size_t instance = 0;
};

// "operation instance", as `list` prints them.
using InstanceNames = std::set<std::string>;

std::string name_of(const std::string& operation, const std::string& instance) { return operation + " " + instance; }

std::string for_shell(const std::string& word) {
    const auto is_plain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || std::strchr("_=,.:/+-", letter) != nullptr;
    };
    if (std::ranges::all_of(word, is_plain)) return word;
    std::string text = "'";
    for (const char letter : word) text += letter == '\'' ? "'\\''" : std::string(1, letter);
    return text + "'";
}

std::string command_of(int device, const Request& request, const std::string& instance) {
    std::string command = "crosswave-bench run " + for_shell(request.operation);
    for (const std::string& key : request.keys) command += " " + for_shell(key);
    if (!instance.empty()) command += " --instance " + instance;
    return command + " --verify --repeats 0" + (device != 0 ? " --device " + std::to_string(device) : "");
}

InstanceNames unreached(const InstanceNames& all, const InstanceNames& reached) {
    InstanceNames missing;
    std::ranges::set_difference(all, reached, std::inserter(missing, missing.end()));
    return missing;
}

InstanceNames all_instances(cw_handle handle) {
    InstanceNames names;
    for (const std::string& operation : crosswave::operations()) {
        for (const std::string& instance : crosswave::instances(handle, operation))
            names.insert(name_of(operation, instance));
    }
    return names;
}

Json describe_machine(cw_handle handle) {
    Json machine = describe(handle);
    machine.erase("operations");
    machine.erase("peers");
    machine["kernel_compiler"] = kernel_compiler;
    machine["runtime_major_version"] = cw_runtime_major_version();
    std::string driver;
    std::ifstream file(std::string("/sys/module/") + (std::string("cuda") == cw_backend() ? "nvidia" : "amdgpu") +
                       "/version");
    machine["driver"] = std::getline(file, driver) ? Json(driver) : Json();
    utsname system{};
    uname(&system);
    machine["system"] = std::string(system.sysname) + " " + system.release + " " + system.machine;
    return machine;
}

// Lines of JSON, from the child to its parent. Each is written at once, so that it outlives the child.
class Log {
  public:
    Log() {
        if (!file_) throw std::runtime_error(std::string("cannot make a temporary file: ") + std::strerror(errno));
    }

    void add(const Json& entry) const {
        std::fprintf(file_.get(), "%s\n", to_text(entry).c_str());
        if (std::fflush(file_.get()) != 0) throw std::runtime_error("cannot write to a temporary file");
    }

    // Those since the last call.
    std::vector<Json> take() {
        std::string text(static_cast<size_t>(lseek(fileno(file_.get()), 0, SEEK_END) - taken_), '\0');
        taken_ += pread(fileno(file_.get()), text.data(), text.size(), taken_);
        std::istringstream lines(text);
        std::vector<Json> entries;
        for (std::string line; std::getline(lines, line);) entries.push_back(Json::parse(line));
        return entries;
    }

  private:
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{std::tmpfile(), std::fclose};
    off_t taken_ = 0;
};

void check_from(Position first, int device, const std::vector<Request>& requests, const Log& log) {
    const crosswave::Handle handle(device);
    log.add({{"machine", describe_machine(handle)}, {"instances", all_instances(handle)}});
    for (size_t index = first.problem; index < requests.size(); ++index) {
        const Request& request = requests[index];
        std::string words = request.operation;
        for (const std::string& key : request.keys) words += " " + key;
        // Making a problem may run kernels too.
        log.add({{"command", command_of(device, request, "")}, {"next", {index + 1, 0}}});
        std::fprintf(stderr, "[%zu/%zu] %s\n", index + 1, requests.size(), words.c_str());
        alarm(most_seconds);
        const auto problem = make_problem(handle, request);
        const std::vector<std::string> names = instances_to_run(*problem, "all");
        for (size_t turn = index == first.problem ? first.instance : 0; turn < names.size(); ++turn) {
            log.add({{"command", command_of(device, request, names[turn])},
                     {"next", {index, turn + 1}},
                     {"instance", name_of(problem->library_operation(), names[turn])}});
            alarm(most_seconds);
            problem->run(names[turn].empty() ? nullptr : names[turn].c_str());
            if (const std::string mismatch = problem->verify(); !mismatch.empty()) log.add({{"fault", mismatch}});
        }
    }
}

// Returns what ended the child early, or "".
std::string check_in_child(Position first, int device, const std::vector<Request>& requests, const Log& log) {
    const pid_t child = fork();
    if (child < 0) throw std::runtime_error(std::string("cannot start a process: ") + std::strerror(errno));
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        try {
            check_from(first, device, requests, log);
        } catch (const problems::BadInput& error) {
            log.add({{"error", error.what()}, {"is_bad_input", true}});
        } catch (const std::exception& error) {
            log.add({{"error", error.what()}, {"is_bad_input", false}});
        }
        _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    if (!WIFSIGNALED(status))
        return status == 0 ? "" : "the process ended with status " + std::to_string(WEXITSTATUS(status));
    if (WTERMSIG(status) == SIGALRM) return "it did not end in " + std::to_string(most_seconds) + " s";
    return std::string("the process ended: ") + strsignal(WTERMSIG(status));
}

} // namespace

std::vector<Request> problems_to_check(const std::string& operation) {
    std::vector<Request> requests = parse_problem_list(checked_problems, {});
    if (!operation.empty())
        std::erase_if(requests, [&](const Request& request) { return request.operation != operation; });
    if (requests.empty()) throw problems::BadInput("there is no operation '" + operation + "'");
    return requests;
}

void list_checks(int device, const std::vector<Request>& requests) {
    const crosswave::Handle handle(device);
    InstanceNames reached;
    for (const Request& request : requests) {
        const auto problem = make_problem(handle, request);
        for (const std::string& instance : instances_to_run(*problem, "all")) {
            std::puts(command_of(device, request, instance).c_str());
            reached.insert(name_of(problem->library_operation(), instance));
        }
    }
    for (const std::string& name : unreached(all_instances(handle), reached))
        std::printf("# not reached: %s\n", name.c_str());
}

bool check(int device, const std::vector<Request>& requests, const std::string& report_path) {
    if (access(std::filesystem::absolute(report_path).parent_path().c_str(), W_OK) != 0) // before any work is spent
        throw problems::BadInput("cannot write " + report_path + ": " + std::strerror(errno));
    Log log;
    Json report, failures = Json::array();
    InstanceNames all, reached;
    size_t checks = 0;
    for (Position position; position.problem < requests.size();) {
        std::string ending = check_in_child(position, device, requests, log), command;
        const auto fail = [&](const std::string& fault) {
            failures.push_back({{"command", command}, {"fault", fault}});
        };
        for (const Json& entry : log.take()) {
            if (entry.contains("machine")) {
                report = entry["machine"];
                all = entry["instances"].get<InstanceNames>();
            } else if (entry.contains("command")) {
                command = entry["command"];
                position = {entry["next"][0], entry["next"][1]};
                if (entry.contains("instance")) reached.insert(entry["instance"].get<std::string>()), ++checks;
            } else if (entry.contains("fault")) {
                fail(entry["fault"]);
            } else {
                ending = entry["error"];
                if (entry["is_bad_input"]) throw problems::BadInput(command.append(": ").append(ending));
            }
        }
        if (ending.empty()) break;
        if (report.is_null()) throw crosswave::Error(CW_NO_DEVICE, ending);
        if (command.empty()) { // the device no longer opens
            command = "crosswave-bench info";
            position.problem = requests.size();
        }
        fail(ending);
    }

    report["checks"] = checks;
    report["instances"] = all.size();
    report["failures"] = failures;
    report["not_reached"] = unreached(all, reached);
    for (const Json& failure : failures)
        std::cout << "FAILED: " << failure["command"].get<std::string>() << "\n  "
                  << failure["fault"].get<std::string>() << "\n";
    problems::write_file(report_path, {to_text(report, 2), "\n"});
    std::cout << checks << " checks of " << all.size() - report["not_reached"].size() << " of the " << all.size()
              << " instances on " << report["device"].get<std::string>() << ": " << failures.size()
              << " failed. The report is " << report_path << "\n";
    return failures.empty();
}

} // namespace bench
