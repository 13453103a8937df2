#include "bench/run.hpp"

#include <fnmatch.h>

#include <algorithm>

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

// The peer's fastest algorithm, checked like one of ours: a baseline that did less work would flatter nobody.
Enqueue prepare_baseline(Problem& problem, const Request& request, Timer& timer) {
    const auto peer = std::ranges::find_if(peers(), [&](const Peer& known) {
        return known.name == request.baseline &&
               (known.operation.empty() || known.operation == problem.library_operation());
    });
    if (peer == peers().end()) {
        throw BadInput("this build has no peer '" + request.baseline + "' for " + problem.library_operation());
    }
    const std::vector<Enqueue> algorithms = peer->prepare(problem);
    if (algorithms.empty()) throw BadInput(peer->name + " has no algorithm for this problem");
    const std::vector<double> times = timer.medians(algorithms, 7);
    Enqueue fastest = algorithms[std::ranges::min_element(times) - times.begin()];
    if (request.verify && peer->writes_outputs) {
        problem.reset();
        fastest(nullptr);
        const std::string mismatch = problem.verify();
        if (!mismatch.empty()) throw std::runtime_error("the result of " + peer->name + " is wrong: " + mismatch);
    }
    return fastest;
}

void measure(Problem& problem, const Request& request, std::vector<Result>& results) {
    Timer timer(problem.handle(), request.graph);
    std::unique_ptr<Problem> other;
    std::vector<Enqueue> baseline;
    if (!request.baseline_problem.empty()) {
        const std::string& words = request.baseline_problem;
        const size_t space = std::min(words.find(' '), words.size());
        other = make_problem(problem.handle(), {words.substr(0, space), {words.substr(space)}});
    }
    if (!request.baseline.empty()) baseline.push_back(prepare_baseline(other ? *other : problem, request, timer));

    for (Result& result : results) {
        const crosswave::Buffer workspace(problem.handle(), result.workspace_bytes);
        std::vector<Enqueue> contenders = baseline;
        contenders.emplace_back([&](cw_stream stream) {
            problem.enqueue(forced(result.instance), workspace.data(), workspace.bytes(), stream);
        });
        const std::vector<double> times = timer.medians(contenders, request.repeats);
        result.microseconds = times.back();
        if (!baseline.empty()) result.baseline_microseconds = times.front();
    }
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
