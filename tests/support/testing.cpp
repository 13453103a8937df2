#include "support/testing.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <latch>
#include <thread>

namespace testing {
namespace {

using problems::Problem;

[[noreturn]] void skip(const char* reason) {
    std::printf("skipped: %s\n", reason);
    std::fflush(stdout);
    std::_Exit(77);
}

constexpr size_t thread_count = 8;

// Catch2's assertions are not for threads.
std::string failure_on_stream(Problem& problem, const crosswave::Stream& stream) {
    const crosswave::Buffer workspace(problem.handle(), problem.workspace_size(nullptr));
    crosswave::check(cw_fill(problem.handle(), workspace.data(), problems::poison, workspace.bytes(), stream));
    problem.enqueue(nullptr, workspace.data(), workspace.bytes(), stream);
    stream.synchronize();
    for (const cw_candidate& candidate : problem.candidates()) {
        if (candidate.selected != 0 && std::string_view(candidate.instance) != cw_last_instance()) {
            return "cw_last_instance() is another thread's";
        }
    }
    return problem.verify();
}

} // namespace

cw_handle handle() {
    static const crosswave::Handle device = [] {
        int32_t count = 0;
        if (cw_device_count(&count) == CW_NO_DEVICE) skip(cw_last_error());
        return crosswave::Handle(0);
    }();
    return device;
}

bool on_emulator() { return std::string("emu") == cw_backend(); }

crosswave::Handle emulated_with_units(int units) {
    (void)handle(); // before the setting below can reach it
    setenv("CROSSWAVE_EMU_UNITS", std::to_string(units).c_str(), 1);
    crosswave::Handle device(0);
    unsetenv("CROSSWAVE_EMU_UNITS");
    return device;
}

std::optional<crosswave::Handle> described(const std::string& architecture, int units, int shared_kibibytes) {
    try {
        return crosswave::Handle(architecture, units, shared_kibibytes * 1024);
    } catch (const crosswave::Error& error) {
        if (error.status() != CW_UNSUPPORTED_DEVICE) throw;
        return std::nullopt;
    }
}

std::string data_path(const std::string& name) {
    const char* folder = std::getenv("CROSSWAVE_TEST_DATA");
    if (folder == nullptr || *folder == '\0') skip("CROSSWAVE_TEST_DATA is not set");
    std::string path = std::string(folder) + "/" + name;
    if (access(path.c_str(), R_OK) != 0) FAIL("CROSSWAVE_TEST_DATA is set, but " << path << " cannot be read");
    return path;
}

std::unique_ptr<Problem> make(const std::string& operation, const std::string& keys, problems::Files files,
                              cw_handle device) {
    return Problem::make(operation, {device, problems::Options(keys), std::move(files)});
}

std::string written_bytes(Problem& problem) {
    std::string bytes;
    for (const problems::Operand& operand : problem.operands()) {
        if (operand.role() == problems::Role::input) continue;
        const problems::Array values = operand.download();
        bytes.append(values.bytes(), values.byte_count());
    }
    return bytes;
}

std::string stray_write(Problem& problem) {
    std::string damage;
    for (const problems::Operand& operand : problem.operands()) {
        (void)operand.download(&damage);
    }
    return damage;
}

void Sweep::check(const std::string& keys) {
    INFO("crosswave-bench run " << operation_ << " " << keys);
    run_all(*make(operation_, keys, {}, device_), false);
}

void Sweep::check(Problem& problem) { run_all(problem, false); }

void Sweep::check_repeatable(const std::string& keys) {
    INFO("crosswave-bench run " << operation_ << " " << keys);
    run_all(*make(operation_, keys, {}, device_), true);
}

void Sweep::run_all(Problem& problem, bool twice) {
    const std::vector<cw_candidate> candidates = problem.candidates();
    if (candidates.empty()) { // nothing to compute, which must still succeed and touch nothing
        CHECK(problem.run(nullptr).empty());
        CHECK(problem.verify() == "");
        return;
    }
    int selected = 0;
    for (const cw_candidate& candidate : candidates) {
        selected += candidate.selected;
        if (candidate.refusal != nullptr) continue;
        INFO("--instance " << candidate.instance);
        // The chosen one runs unforced, which shows that the call and the explanation agree.
        const char* forced = candidate.selected != 0 ? nullptr : candidate.instance;
        CHECK(problem.run(forced) == candidate.instance);
        CHECK(problem.verify() == "");
        ran_[problem.library_operation()].insert(candidate.instance);
        if (!twice) continue;
        const std::string first = written_bytes(problem);
        problem.run(forced);
        CHECK((written_bytes(problem) == first));
    }
    CHECK(selected == 1);
}

bool Sweep::ran(const std::string& instance) const {
    return std::ranges::any_of(ran_, [&](const auto& entry) { return entry.second.contains(instance); });
}

void Sweep::require_every_instance_ran() const {
    REQUIRE_FALSE(ran_.empty());
    for (const auto& [operation, ran] : ran_) {
        for (const std::string& instance : crosswave::instances(device_, operation)) {
            INFO("instance " << instance << " of " << operation << " never ran");
            CHECK(ran.contains(instance));
        }
    }
}

void check_in_graph(const std::string& operation, const std::string& keys) {
    INFO("in a graph: " << operation << " " << keys);
    check_in_graph(*make(operation, keys), nullptr);
}

void check_in_graph(Problem& problem, const char* instance) {
    problem.run(instance); // loads the code
    const crosswave::Stream stream(handle());
    const crosswave::Buffer workspace(handle(), problem.workspace_size(instance));

    problem.reset();
    const std::string before = written_bytes(problem);
    const crosswave::Graph graph(handle(), stream,
                                 [&] { problem.enqueue(instance, workspace.data(), workspace.bytes(), stream); });
    CHECK((written_bytes(problem) == before)); // a capture runs nothing
    for (int launch = 0; launch < 2; ++launch) {
        problem.reset();
        crosswave::check(cw_fill(handle(), workspace.data(), problems::poison, workspace.bytes(), stream));
        graph.launch(stream);
        stream.synchronize();
        CHECK(problem.verify() == "");
    }
}

void check_in_threads(const std::string& operation, const std::string& keys) {
    INFO("in threads: " << operation << " " << keys);
    std::vector<std::unique_ptr<Problem>> problems(thread_count);
    for (size_t seed = 0; seed < thread_count; ++seed) {
        problems[seed] = make(operation, keys + " seed=" + std::to_string(seed));
    }
    check_in_threads(problems);
}

void check_in_threads(const std::vector<std::unique_ptr<Problem>>& problems) {
    std::vector<std::string> failures(problems.size());
    std::latch all_ready(thread_count);
    const auto work = [&](size_t first, const crosswave::Stream& stream) {
        all_ready.arrive_and_wait();
        for (size_t index = first; index < problems.size(); index += thread_count) {
            try {
                failures[index] = failure_on_stream(*problems[index], stream);
            } catch (const std::exception& error) {
                failures[index] = error.what();
            }
        }
    };
    {
        std::vector<crosswave::Stream> streams;
        while (streams.size() < thread_count) streams.emplace_back(handle());
        std::vector<std::jthread> threads;
        while (threads.size() < thread_count)
            threads.emplace_back(work, threads.size(), std::cref(streams[threads.size()]));
    }
    for (size_t index = 0; index < problems.size(); ++index) {
        INFO(problems[index]->library_operation());
        CHECK(failures[index] == "");
    }
}

void check_failure(cw_status found, cw_status expected, const std::string& words) {
    const std::string message = cw_last_error();
    INFO("the message is: " << message);
    INFO("it should hold: " << words);
    CHECK(found == expected);
    CHECK(message.find(words) != std::string::npos);
}

} // namespace testing
