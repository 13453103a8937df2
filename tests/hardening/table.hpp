// What the hardening tests must be told about each operation. The rest comes from its definition in tests/problems and
// its argument struct. The rows are under table/.
#pragma once

#include "hardening/draw.hpp"

namespace hardening {

// Lists are patterns, as a shell has them, with spaces between.
struct Row {
    const char* operation;
    // The sizes, types and options of any valid problem. Layouts are drawn afterwards.
    void (*draw)(Draw&);
    // Tiny problems, with sizes that all differ, which between them have every optional tensor.
    std::vector<const char*> specimens;

    // Operands whose layout is not free.
    const char* contiguous = "";
    const char* contiguous_rows = "";
    const char* aligned = "";
    // Floating-point inputs whose elements the reference cannot take to share memory.
    const char* distinct = "";

    // Changes of arguments_test.cpp that leave a specimen valid, by their labels.
    const char* accepts = "";
};

// In a file under table/: const bool registered = add_rows({...});
bool add_rows(std::initializer_list<Row> rows) noexcept;

// Null if there is none.
const Row* find_row(std::string_view operation);

bool matches(std::string_view patterns, const std::string& name);

} // namespace hardening
