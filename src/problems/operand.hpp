// One tensor of a problem: its values on the host, its place on the device, and what a run should leave there.
#pragma once

#include <optional>

#include "crosswave/crosswave.hpp"
#include "problems/layout.hpp"

namespace problems {

// All ones: NaN in the floating-point types, -1 as an index. Outputs, gaps, guards and workspaces start as this.
constexpr uint8_t poison = 0xFF;

// Of poison on each side of an allocation. It shows stray writes, and stray reads that matter, but would hide both
// from a sanitizer: CROSSWAVE_TEST_NO_GUARDS turns it off.
size_t guard_bytes();

enum class Role : uint8_t { input, output, updated };

class Operand {
  public:
    // With a null handle it has an address, for the library's queries, but no memory there.
    Operand(cw_handle handle, std::string name, Role role, Array values, Layout layout);

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] Role role() const { return role_; }
    // Before a run, as the device holds them: elements that share memory are equal.
    [[nodiscard]] const Array& values() const { return values_; }
    [[nodiscard]] cw_tensor tensor() const;

    // Puts back the values from before a run, or the poison.
    void reset();
    // The values now. If `problem` is given, damage outside the elements is described there.
    Array download(std::string* problem = nullptr) const;

    // Element `index`, in row-major order, must be the rounding of something within `error` of `value`. So a result
    // past the type's range must be infinite, or saturated, and one below it must be the right subnormal or zero.
    void expect(int64_t index, std::complex<double> value, double error = 0);
    // For outputs that the operation may leave partly unwritten.
    void allow_unwritten() { must_be_written_ = false; }
    // What is wrong with the device's copy, or "".
    [[nodiscard]] std::string check() const;

  private:
    struct Expectation {
        int64_t index;
        std::complex<double> value;
        double error;
    };

    void transfer(void* destination, const void* source, size_t bytes) const;
    [[nodiscard]] size_t byte_offset(int64_t offset) const;
    [[nodiscard]] bool is_scattered() const;
    [[nodiscard]] std::string position(int64_t index) const { return name_ + values_.position(index); }

    cw_handle handle_;
    std::string name_;
    Role role_;
    Array values_;
    Layout layout_;
    size_t guard_bytes_;
    std::optional<crosswave::Buffer> memory_;
    char* start_;
    std::vector<Expectation> expectations_;
    bool must_be_written_ = true;
};

} // namespace problems
