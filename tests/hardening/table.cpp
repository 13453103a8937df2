#include "hardening/table.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace hardening {
namespace {

std::vector<Row>& table() {
    static std::vector<Row> rows;
    return rows;
}

} // namespace

bool add_rows(std::initializer_list<Row> rows) noexcept {
    table().insert(table().end(), rows);
    return true;
}

const Row* find_row(std::string_view operation) {
    const auto found = std::ranges::find(table(), operation, &Row::operation);
    return found != table().end() ? &*found : nullptr;
}

bool matches(std::string_view patterns, const std::string& name) {
    return std::ranges::any_of(split(patterns, ' '), [&](std::string_view pattern) {
        return fnmatch(std::string(pattern).c_str(), name.c_str(), 0) == 0;
    });
}

} // namespace hardening
