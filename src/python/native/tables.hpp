// The C API as data. generate_tables.py fills these tables from the headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <string_view>

#include "crosswave/core.h"

namespace cw::python {

enum class Kind : uint8_t { tensor, text, int32, int64, uint32, uint64, float32, float64, choice, record, resource };

struct Choice {
    std::string_view name;
    int32_t value;
};

struct Field;
using Fields = std::span<const Field>;

struct Field {
    std::string_view name;
    Kind kind;
    size_t offset;
    size_t count;                    // above 1 for an array
    std::span<const Choice> choices; // of an enumeration
    const Fields* members;           // of a struct
    std::string_view resource;       // the name of an opaque type
};

enum class Place : uint8_t { device, host };

// Room for any function's arguments.
struct alignas(std::max_align_t) Storage {
    std::byte bytes[8192];
};

struct Function {
    std::string_view name; // without "cw_"
    Place place;
    Fields inputs;
    Fields results;
    void (*set_defaults)(Storage&);
    cw_status (*invoke)(void* symbol, Storage&, cw_handle, cw_stream); // null for an operation: they share a signature
};

template <class Args, void (*Initialize)(Args*)>
constexpr Function operation(std::string_view name, Fields inputs) {
    static_assert(sizeof(Args) <= sizeof(Storage));
    return {name, Place::device, inputs, {}, [](Storage& storage) { Initialize(new (&storage) Args); }, nullptr};
}

template <class Parameters>
constexpr Function plain_function(std::string_view name, Place place, Fields inputs, Fields results) {
    static_assert(sizeof(Parameters) <= sizeof(Storage));
    const auto set_defaults = [](Storage& storage) { (new (&storage) Parameters{})->set_defaults(); };
    const auto invoke = [](void* symbol, Storage& storage, cw_handle handle, cw_stream stream) {
        return std::launder(reinterpret_cast<Parameters*>(&storage))->invoke(symbol, handle, stream);
    };
    return {name, place, inputs, results, set_defaults, invoke};
}

struct Constant {
    const char* name;
    int64_t value;
};

std::span<const Function> functions();
std::span<const Constant> constants();

} // namespace cw::python
