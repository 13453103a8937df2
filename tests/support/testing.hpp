// What every suite uses.
#pragma once

#include <algorithm>

#include "problems/problem.hpp"
#include "support/catch.hpp"
#include "support/devices.hpp"

namespace testing {

// A file under CROSSWAVE_TEST_DATA. If that is not set the program ends, and ctest reports a skip.
std::string data_path(const std::string& name);

// `keys` are those of `crosswave-bench run`, so a failure can be repeated there.
std::unique_ptr<problems::Problem> make(const std::string& operation, const std::string& keys,
                                        problems::Files files = {}, cw_handle device = handle());

// Runs every instance that accepts a problem against the reference, and remembers which have run.
class Sweep {
  public:
    explicit Sweep(std::string operation, cw_handle device = handle())
        : operation_(std::move(operation)), device_(device) {}

    void check(const std::string& keys);
    void check(problems::Problem& problem);
    // As `check`, and each instance must give the same bits twice.
    void check_repeatable(const std::string& keys);

    [[nodiscard]] bool ran(const std::string& instance) const;
    // For each of the library's operations that the problems have used.
    void require_every_instance_ran() const;

  private:
    void run_all(problems::Problem& problem, bool twice);

    std::string operation_;
    cw_handle device_;
    std::map<std::string, std::set<std::string>> ran_;
};

// The bytes of all that a run writes.
std::string written_bytes(problems::Problem& problem);
// What was written around or between the elements of an operand, or "".
std::string stray_write(problems::Problem& problem);

// The problem gives the right result from a graph that is launched twice, and from several threads at once.
void check_in_graph(const std::string& operation, const std::string& keys);
void check_in_graph(problems::Problem& problem, const char* instance);
void check_in_threads(const std::string& operation, const std::string& keys);
// 8 threads, each with a stream of its own, share out the problems.
void check_in_threads(const std::vector<std::unique_ptr<problems::Problem>>& problems);

// For a problem too large for the reference, whose last inputs are those of `alone`: every instance that takes it must
// leave alone's result at `tail`, from where it is copied to `alone_output`. Returns how many there are.
template <class Args>
int check_every_tail(problems::Problem& alone, void* alone_output, Args args, void* tail, size_t bytes) {
    int ran = 0;
    for (const cw_candidate& candidate : crosswave::explain(handle(), args)) {
        if (candidate.refusal != nullptr) continue;
        INFO(alone.library_operation() << ", " << candidate.instance);
        args.instance = candidate.instance;
        const crosswave::Buffer workspace(handle(), candidate.workspace_bytes);
        crosswave::check(cw_fill(handle(), tail, problems::poison, bytes, nullptr));
        crosswave::run(handle(), args, workspace);
        crosswave::check(cw_copy(handle(), alone_output, tail, bytes, nullptr));
        CHECK(alone.verify() == "");
        ++ran;
    }
    return ran;
}

void check_failure(cw_status found, cw_status expected, const std::string& words);

// With its arguments spoiled, the call fails with a message that holds `words`, and leaves the outputs alone.
template <class Args>
void check_refused(problems::Problem& problem, const std::function<void(Args&)>& spoil, const std::string& words,
                   cw_status expected = CW_INVALID_ARGUMENT) {
    Args args = problem.args<Args>();
    const crosswave::Buffer workspace(problem.handle(), problem.workspace_size(nullptr));
    spoil(args);
    problem.reset();
    const std::string before = written_bytes(problem);
    check_failure(
        crosswave::Operation<Args>::run(problem.handle(), &args, workspace.data(), workspace.bytes(), nullptr),
        expected, words);
    CHECK((written_bytes(problem) == before));
}

// `check_refused` for one problem, which must outlive the result.
template <class Args>
auto refuser(problems::Problem& problem) {
    return [&problem](const std::function<void(Args&)>& spoil, const std::string& words,
                      cw_status expected = CW_INVALID_ARGUMENT) { check_refused(problem, spoil, words, expected); };
}

} // namespace testing
