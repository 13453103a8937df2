#include "bench/tune.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "bench/report.hpp"
#include "dispatch/tuning.hpp"
#include "platform/host/error.hpp"
#include "problems/io/input_file.hpp"
#include "problems/io/output_file.hpp"

namespace bench {
namespace {

using problems::BadInput;

// Medians of one instance differ by this much from run to run, so a smaller gain is no reason to change.
constexpr double noise = 0.01;

// A file that we cannot read is refused, not replaced.
cw::Tuning existing_entries(const std::string& path) {
    try {
        return std::filesystem::is_regular_file(path) ? cw::Tuning::read(path) : cw::Tuning();
    } catch (const cw::Error& error) {
        throw BadInput(error.what());
    }
}

std::string text_of_list(const std::string& path) {
    constexpr size_t most_bytes = size_t{16} << 20;
    try {
        std::string bytes = problems::InputFile(path).take(most_bytes + 1);
        if (bytes.size() > most_bytes) throw BadInput("it is over the limit of 16 MiB");
        return problems::as_text(std::move(bytes));
    } catch (const BadInput& error) {
        throw BadInput("cannot read " + path + ": " + error.what());
    }
}

bool is_right(const Result& result) { return result.mismatch == ""; }

// Null if none is right.
const Result* winner_of(const std::vector<Result>& results, const std::string& untuned) {
    const auto time = [&](const Result& result) {
        if (!is_right(result)) return HUGE_VAL;
        return result.microseconds.value_or(0) * (result.instance == untuned ? 1 - noise : 1);
    };
    const Result& fastest = *std::ranges::min_element(results, {}, time);
    return is_right(fastest) ? &fastest : nullptr;
}

void print_choice(const Result& winner, const std::vector<Result>& results, const std::string& untuned) {
    std::printf("chose %s", winner.instance.c_str());
    const auto other = std::ranges::find(results, untuned, &Result::instance);
    if (winner.instance == untuned) {
        std::printf(", as the library does untuned");
    } else if (other != results.end() && other->microseconds && winner.microseconds) {
        std::printf(", %.2f x %s, the untuned choice", *other->microseconds / *winner.microseconds, untuned.c_str());
    }
    std::puts("");
}

bool tune_one(cw_handle handle, const Request& request, const std::string& path) {
    const auto problem = make_problem(handle, request);
    const std::vector<cw_candidate> candidates = problem->candidates();
    const auto untuned = std::ranges::find(candidates, 1, &cw_candidate::selected);
    if (untuned == candidates.end()) throw BadInput("there is nothing to compute, and so nothing to tune");
    const cw_device_info& device = *cw_get_device_info(handle);
    const cw::Tuning::Key key{device.architecture, device.compute_units, problem->library_operation(),
                              cw_explained_problem()};
    if (!is_timed(request) && instances_to_run(*problem, request.instance).size() > 1) {
        throw BadInput("only timings on a GPU can choose among instances; --instance NAME records one without them");
    }

    const std::vector<Result> results = run(*problem, request);
    for (const Result& result : results) print_result(handle, request, result);
    if (const Result* winner = winner_of(results, untuned->instance)) {
        cw::Tuning tuning = existing_entries(path); // read late, to keep what a run on another card has added
        tuning.set(key, winner->instance);
        problems::write_file(path, {tuning.text()});
        if (!request.json) print_choice(*winner, results, untuned->instance);
    }
    return std::ranges::all_of(results, is_right);
}

} // namespace

std::vector<Request> parse_problem_list(std::string text, const Request& model) {
    std::ranges::replace(text, '\r', '\n');
    std::istringstream lines(text);
    std::vector<Request> requests;
    for (std::string line; std::getline(lines, line);) {
        std::istringstream words(line.substr(0, line.find('#')));
        Request request = model;
        if (!(words >> request.operation)) continue;
        request.keys.assign(std::istream_iterator<std::string>(words), {});
        requests.push_back(std::move(request));
    }
    return requests;
}

std::vector<Request> read_problem_list(const std::string& path, const Request& model) {
    std::vector<Request> requests = parse_problem_list(text_of_list(path), model);
    if (requests.empty()) throw BadInput(path + " lists no problem");
    return requests;
}

bool tune(cw_handle handle, const std::vector<Request>& requests, const std::string& path) {
    (void)existing_entries(path); // before any work is spent
    bool all_right = true;
    size_t number = 0;
    for (Request request : requests) {
        std::string words = request.operation;
        for (const std::string& key : request.keys) words += " " + key;
        if (!request.json) std::printf("[%zu/%zu] %s\n", ++number, requests.size(), words.c_str());
        std::fflush(stdout);

        request.verify = true;
        if (request.instance.empty()) request.instance = "all";
        try {
            all_right = tune_one(handle, request, path) && all_right;
        } catch (const BadInput& error) {
            throw BadInput(words + ": " + error.what());
        }
    }
    return all_right;
}

} // namespace bench
