// A problem's call through the C API, with an argument struct that can be changed field by field.
#pragma once

#include <cstring>

#include "problems/problem.hpp"

namespace hardening {

struct Field {
    enum Kind : uint8_t { tensor, enumeration, int32, int64, float32, float64 };

    const char* path; // as C spells it: "a.values", "stride[1]"
    size_t offset;
    Kind kind;
};

class RawCall {
  public:
    explicit RawCall(const problems::Problem& problem);

    // All but the pointers and the unsigned numbers, from the headers themselves.
    [[nodiscard]] const std::vector<Field>& fields() const { return *fields_; }

    template <class T>
    [[nodiscard]] T get(size_t offset) const {
        T value;
        std::memcpy(&value, &args_.at(offset), sizeof value);
        return value;
    }
    template <class T>
    void set(size_t offset, const T& value) {
        std::memcpy(&args_.at(offset), &value, sizeof value);
    }
    // Every argument struct begins with these two.
    [[nodiscard]] size_t struct_size() const { return get<size_t>(0); }
    void set_struct_size(size_t bytes) { set(0, bytes); }
    void force(const char* instance) { set(sizeof(size_t), instance); }

    cw_status workspace_size(size_t* bytes) const;
    cw_status explain(cw_candidate* candidates, size_t capacity, size_t* count) const;
    cw_status run(void* workspace, size_t bytes, cw_stream stream = nullptr) const;

    // Zeros follow the struct, as if it were from a later release.
    static constexpr size_t spare_bytes = 16;

    cw_handle handle;
    bool passes_null_args = false;

  private:
    [[nodiscard]] const void* args() const { return passes_null_args ? nullptr : args_.data(); }

    std::string function_;
    const std::vector<Field>* fields_;
    std::vector<char> args_;
};

// The operand that the view shows, or null: a definition may keep some tensors to itself.
const problems::Operand* operand_of(problems::Problem& problem, const cw_tensor& view);

inline problems::Sizes sizes_of(const cw_tensor& view) { return {view.sizes, view.sizes + view.rank}; }

} // namespace hardening
