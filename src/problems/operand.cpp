#include "problems/operand.hpp"

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <utility>

namespace problems {
namespace {

bool is_poison(const char* bytes, size_t count) {
    return std::all_of(bytes, bytes + count, [](char byte) { return static_cast<uint8_t>(byte) == poison; });
}

bool agrees(cw_dtype dtype, double found, double expected, double error) {
    if (std::isnan(expected)) return std::isnan(found);
    if (std::isinf(expected)) return found == round_to(dtype, expected);
    // Among the subnormals a rounding no longer shrinks with the value. A result that must be exact has none.
    const bool is_double = dtype == CW_F64 || dtype == CW_C128;
    if (error > 0 && std::abs(expected) < (is_double ? DBL_MIN : FLT_MIN) * 0x1p8) {
        error += 4 * (is_double ? DBL_TRUE_MIN : double{FLT_TRUE_MIN});
    }
    return found >= round_to(dtype, expected - error) && found <= round_to(dtype, expected + error);
}

// Aligned as an allocation is, and apart from every other range that this has given.
char* unused_address(size_t bytes) {
    static std::atomic<uintptr_t> next = uintptr_t{1} << 32;
    return reinterpret_cast<char*>(next.fetch_add((bytes / CW_WORKSPACE_ALIGNMENT + 1) * CW_WORKSPACE_ALIGNMENT));
}

} // namespace

size_t guard_bytes() { return std::getenv("CROSSWAVE_TEST_NO_GUARDS") != nullptr ? 0 : CW_WORKSPACE_ALIGNMENT; }

Operand::Operand(cw_handle handle, std::string name, Role role, Array values, Layout layout)
    : handle_(handle), name_(std::move(name)), role_(role), values_(std::move(values)), layout_(std::move(layout)),
      guard_bytes_(guard_bytes()) {
    const size_t bytes = layout_.span(values_.sizes()) * values_.element_bytes() + 2 * guard_bytes_;
    start_ = handle != nullptr ? static_cast<char*>(memory_.emplace(handle, bytes).data()) : unused_address(bytes);
    if (handle == nullptr) return;
    reset();
    if (role_ != Role::output && !layout_.is_packed(values_.sizes())) values_ = download();
}

cw_tensor Operand::tensor() const {
    const char* data = values_.count() != 0 ? start_ + byte_offset(0) : nullptr;
    return crosswave::tensor(data, values_.dtype(), values_.sizes(), layout_.strides);
}

size_t Operand::byte_offset(int64_t offset) const {
    return guard_bytes_ + (layout_.offset + offset) * values_.element_bytes();
}

// A few elements across gigabytes move one by one, and the space between them is never touched.
bool Operand::is_scattered() const { return memory_->bytes() > 16 * values_.byte_count() + (size_t{1} << 26); }

void Operand::transfer(void* destination, const void* source, size_t bytes) const {
    crosswave::check(cw_copy(handle_, destination, source, bytes, nullptr));
    crosswave::check(cw_stream_synchronize(handle_, nullptr));
}

void Operand::reset() {
    const size_t width = values_.element_bytes();
    if (is_scattered()) {
        const std::vector<uint8_t> poisoned(width, poison);
        for_each_element(values_.sizes(), layout_.strides, [&](int64_t index, int64_t offset) {
            const void* value = values_.bytes() + index * width;
            transfer(start_ + byte_offset(offset), role_ == Role::output ? poisoned.data() : value, width);
        });
    } else if (role_ == Role::output || layout_.is_packed(values_.sizes())) {
        crosswave::check(cw_fill(handle_, start_, poison, memory_->bytes(), nullptr));
        if (role_ == Role::output) return crosswave::check(cw_stream_synchronize(handle_, nullptr));
        transfer(tensor().data, values_.bytes(), values_.byte_count());
    } else {
        std::vector<uint8_t> image(memory_->bytes(), poison);
        for_each_element(values_.sizes(), layout_.strides, [&](int64_t index, int64_t offset) {
            std::memcpy(&image[byte_offset(offset)], values_.bytes() + index * width, width);
        });
        transfer(start_, image.data(), image.size());
    }
}

Array Operand::download(std::string* problem) const {
    Array found(values_.dtype(), values_.sizes());
    const size_t width = found.element_bytes();
    if (is_scattered()) {
        for_each_element(found.sizes(), layout_.strides, [&](int64_t index, int64_t offset) {
            transfer(found.bytes() + index * width, start_ + byte_offset(offset), width);
        });
        return found;
    }

    std::vector<char> image = memory_->download<char>();
    const auto take = [&](int64_t index, int64_t offset, size_t bytes) {
        std::memcpy(found.bytes() + index * width, &image[byte_offset(offset)], bytes);
        if (problem != nullptr) std::memset(&image[byte_offset(offset)], poison, bytes);
    };
    if (found.count() != 0 && layout_.is_packed(found.sizes())) {
        take(0, 0, found.byte_count());
    } else {
        for_each_element(found.sizes(), layout_.strides,
                         [&](int64_t index, int64_t offset) { take(index, offset, width); });
    }
    if (problem != nullptr && !is_poison(image.data(), image.size())) {
        *problem = "memory around or between the elements of " + name_ + " was overwritten";
    }
    return found;
}

void Operand::expect(int64_t index, std::complex<double> value, double error) {
    if (role_ == Role::input || index < 0 || index >= values_.count()) {
        throw std::logic_error("the reference names an element that the output " + name_ + " does not have");
    }
    expectations_.push_back({index, value, error});
}

std::string Operand::check() const {
    std::string problem;
    const Array found = download(&problem);
    if (!problem.empty()) return problem;
    if (expectations_.empty() && found.count() != 0 && must_be_written_)
        return "the reference says nothing of " + name_;

    const cw_dtype dtype = found.dtype();
    std::ostringstream first;
    int64_t wrong = 0;
    for (const auto& [index, value, error] : expectations_) {
        const std::complex<double> actual = found.complex_at(index);
        if (agrees(dtype, actual.real(), value.real(), error) &&
            (!is_complex(dtype) || agrees(dtype, actual.imag(), value.imag(), error))) {
            continue;
        }
        if (wrong++ != 0) continue;
        first.precision(9);
        first << position(index) << " is ";
        is_complex(dtype) ? first << actual << ", not " << value : first << actual.real() << ", not " << value.real();
        first << " within " << error;
    }
    if (wrong != 0) {
        return first.str() + "; " + std::to_string(wrong) + " of " + std::to_string(expectations_.size()) +
               " are wrong";
    }

    // Where the reference is a sample, the rest must at least have been written.
    if (must_be_written_ && is_floating(dtype) && std::cmp_less(expectations_.size(), found.count())) {
        for (int64_t index = 0; index < found.count(); ++index) {
            if (is_poison(found.bytes() + index * found.element_bytes(), found.element_bytes())) {
                return position(index) + " was not written";
            }
        }
    }
    return "";
}

} // namespace problems
