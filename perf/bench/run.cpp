#include "bench/run.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

#include "bench/timer.hpp"
#include "problems/io/matrix_market.hpp"
#include "problems/io/npy.hpp"

namespace bench {
namespace {

using problems::BadInput;
using problems::Problem;

// About a second of the reference; larger problems are verified on a sample.
constexpr double reference_budget = 5e8;

std::map<std::string, std::string> paths_by_operand(const std::vector<std::string>& words) {
    std::map<std::string, std::string> paths;
    for (const std::string& word : words) {
        const size_t equals = word.find('=');
        if (equals == std::string::npos || word.find('.') < equals) {
            throw BadInput("'" + word + "' is not of the form NAME=FILE");
        }
        if (!paths.emplace(word.substr(0, equals), word.substr(equals + 1)).second) {
            throw BadInput("two files are given for " + word.substr(0, equals));
        }
    }
    return paths;
}

problems::Files read_operand(const std::string& name, const std::string& path) {
    try {
        problems::InputFile file(path);
        if (problems::is_matrix_market(file, path)) {
            return problems::parse_matrix_market(problems::as_text(file.take()), name);
        }
        problems::Files files;
        files[name] = problems::read_npy(file);
        return files;
    } catch (const BadInput& error) {
        throw BadInput("cannot read " + path + ": " + error.what());
    }
}

const char* forced(const std::string& instance) { return instance.empty() ? nullptr : instance.c_str(); }

const Peer& find_peer(const Problem& problem, const std::string& name) {
    const auto peer = std::ranges::find_if(peers(), [&](const Peer& known) {
        return known.name == name && (known.operation.empty() || known.operation == problem.library_operation());
    });
    if (peer == peers().end())
        throw BadInput("this build has no peer '" + name + "' for " + problem.library_operation());
    return *peer;
}

class Baseline {
  public:
    Baseline(Problem& ours, const Request& request)
        : own_problem_(parse_problem(ours.handle(), request.baseline_problem)),
          problem_(own_problem_ ? *own_problem_ : ours), peer_(find_peer(problem_, request.baseline)),
          algorithms_(peer_.prepare(problem_)) {
        if (algorithms_.empty()) throw BadInput(peer_.name + " has no algorithm for this problem");
        for (const Enqueue& algorithm : algorithms_) algorithm(nullptr); // loads its code, which can take long
        crosswave::check(cw_stream_synchronize(ours.handle(), nullptr));
    }

    const Enqueue& choose_fastest(Timer& timer) {
        const std::vector<double> times = timer.medians(algorithms_, 7);
        fastest_ = algorithms_[std::ranges::min_element(times) - times.begin()];
        return fastest_;
    }

    // A baseline that did less work would flatter nobody.
    void verify_fastest() {
        if (!peer_.writes_outputs) return;
        problem_.reset();
        fastest_(nullptr);
        const std::string mismatch = problem_.verify();
        if (!mismatch.empty()) throw std::runtime_error("the result of " + peer_.name + " is wrong: " + mismatch);
    }

  private:
    static std::unique_ptr<Problem> parse_problem(cw_handle handle, const std::string& words) {
        if (words.empty()) return nullptr;
        const size_t space = std::min(words.find(' '), words.size());
        return make_problem(handle, {words.substr(0, space), {words.substr(space)}});
    }

    std::unique_ptr<Problem> own_problem_;
    Problem& problem_;
    const Peer& peer_;
    std::vector<Enqueue> algorithms_;
    Enqueue fastest_;
};

// Leaves the device idle until whoever shares it out among processes answers.
void wait_at_gate(cw_handle handle) {
    crosswave::check(cw_stream_synchronize(handle, nullptr));
    std::cout << "waiting\n" << std::flush;
    std::string answer;
    if (!std::getline(std::cin, answer)) throw BadInput("--gate: the standard input has ended");
}

void measure(Problem& problem, const Request& request, std::vector<Result>& results) {
    Timer timer(problem.handle(), request.graph);
    const auto baseline = request.baseline.empty() ? nullptr : std::make_unique<Baseline>(problem, request);

    if (request.gate) wait_at_gate(problem.handle());
    std::vector<Enqueue> rivals;
    if (baseline) {
        rivals.push_back(baseline->choose_fastest(timer));
        // Or the power that its trials drew would hold the clocks down for the timing.
        std::this_thread::sleep_for(std::chrono::milliseconds(500));
    }
    for (Result& result : results) {
        const crosswave::Buffer workspace(problem.handle(), result.workspace_bytes);
        std::vector<Enqueue> contenders = rivals;
        contenders.emplace_back([&](cw_stream stream) {
            problem.enqueue(forced(result.instance), workspace.data(), workspace.bytes(), stream);
        });
        const std::vector<double> times = timer.medians(contenders, request.repeats);
        result.microseconds = times.back();
        if (baseline) result.baseline_microseconds = times.front();
    }
    if (request.gate) wait_at_gate(problem.handle());

    if (baseline && request.verify) baseline->verify_fastest();
}

} // namespace

std::unique_ptr<Problem> make_problem(cw_handle handle, const Request& request) {
    std::string words;
    for (const std::string& key : request.keys) words += key + " ";
    problems::Setup setup{handle, problems::Options(words), {}, reference_budget, request.shapes_only};
    for (const auto& [name, path] : paths_by_operand(request.inputs)) setup.files.merge(read_operand(name, path));
    return Problem::make(request.operation, std::move(setup));
}

std::vector<std::string> instances_to_run(const Problem& problem, const std::string& wanted) {
    if (wanted != "all" && wanted.find_first_of("*?[") == std::string::npos) return {wanted};
    const std::vector<cw_candidate> candidates = problem.candidates();
    if (candidates.empty()) return {""}; // there is nothing to compute
    std::vector<std::string> names;
    for (const cw_candidate& candidate : candidates) {
        if (candidate.refusal == nullptr && (wanted == "all" || fnmatch(wanted.c_str(), candidate.instance, 0) == 0)) {
            names.emplace_back(candidate.instance);
        }
    }
    if (names.empty()) throw BadInput("no instance that matches '" + wanted + "' takes this problem");
    return names;
}

bool is_timed(const Request& request) { return request.repeats > 0 && std::string("emu") != cw_backend(); }

std::vector<Result> run(Problem& problem, const Request& request) {
    const bool timed = is_timed(request);
    if (!timed && !request.baseline.empty()) throw BadInput("a baseline needs a GPU and at least one repeat");
    const auto outputs = paths_by_operand(request.outputs);
    for (const auto& [name, path] : outputs) (void)problem.operand(name); // before any work is spent

    std::vector<Result> results;
    for (const std::string& instance : instances_to_run(problem, request.instance)) {
        Result& result = results.emplace_back();
        result.workspace_bytes = problem.workspace_size(forced(instance));
        result.instance = problem.run(forced(instance));
        result.bytes = problem.work().bytes;
        result.flops = problem.work().flops;
        if (request.verify) result.mismatch = problem.verify();
    }
    for (const auto& [name, path] : outputs) problems::write_npy(path, problem.operand(name).download());
    if (timed) measure(problem, request, results);
    return results;
}

} // namespace bench
