// Between Python's values and the fields of a C struct.
#pragma once

#include "arrays.hpp"

namespace cw::python {

std::string_view text_of(nb::handle text);
// Null if there is none of that name.
const Field* find_field(Fields fields, std::string_view name);
[[noreturn]] void fail_unknown_field(std::string_view owner, Fields fields, std::string_view name);

// None leaves the default.
void write_field(const Field& field, nb::handle value, std::byte* base, Arrays& arrays);
nb::object read_field(const Field& field, const std::byte* base, int device);

} // namespace cw::python
