#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace problems {

// The file appears whole or not at all, at the end of any symbolic links. Throws BadInput with the cause.
void write_file(const std::string& path, std::initializer_list<std::string_view> parts);

} // namespace problems
