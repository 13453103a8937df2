// What the hardening tests share: the rows to go through, a random problem of a row, and checks that need no reference.
#pragma once

#include "hardening/table.hpp"
#include "problems/problem.hpp"

namespace hardening {

// A row for each of the library's operations that CROSSWAVE_TEST_OPERATIONS admits. Throws if one has no row.
std::vector<const Row*> chosen_rows();

// Runs the tests with this tag on this operation and chip alone, and for one seed if that is not 0.
std::string test_command(const Row& row, const char* tag, int64_t seed = 0);

// Random sizes, types, options and layouts; and on the emulator, a random number of compute units.
class RandomProblem {
  public:
    // With `far_strides` an operand may span gigabytes, which costs the emulator nothing. With `extreme_values` the
    // inputs are as Row::extremes says.
    enum class Kind : uint8_t { ordinary, far_strides, extreme_values };
    RandomProblem(const Row& row, int64_t seed, Kind kind = Kind::ordinary);

    [[nodiscard]] const std::string& keys() const { return keys_; }
    // Runs and verifies the same problem.
    [[nodiscard]] std::string bench_command() const;
    [[nodiscard]] cw_handle device() const { return device_; }
    [[nodiscard]] std::unique_ptr<problems::Problem> make() const;

  private:
    const Row& row_;
    int units_ = 0; // the real chip's
    cw_handle device_;
    std::string keys_;
};

// The name of an input that no longer holds its values, or "".
std::string changed_input(problems::Problem& problem);

// Poisoned, between guards.
class Workspace {
  public:
    Workspace(cw_handle handle, size_t bytes);

    [[nodiscard]] char* data() const { return static_cast<char*>(memory_.data()) + guard_bytes_; }
    [[nodiscard]] size_t bytes() const { return memory_.bytes() - 2 * guard_bytes_; }
    [[nodiscard]] bool guards_are_intact() const;

  private:
    size_t guard_bytes_;
    crosswave::Buffer memory_;
};

} // namespace hardening
