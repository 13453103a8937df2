// What the hardening tests must be told about each operation. The rest comes from its definition in src/problems and
// its argument struct. The rows are under table/.
#pragma once

#include "hardening/draw.hpp"

namespace hardening {

// Lists are patterns, as a shell has them, with spaces between.

// Floating-point inputs that are scaled by powers of two towards the ends of their types, and whose rows are filled.
// See problems/extremes.hpp. An operand may be in several of these, and then keeps to the bounds of all.
struct Extreme {
    const char* operands;
    // Bounds on the sum of their exponents, for operands that are multiplied together; least <= 0 <= most. They are
    // meant for f32 arithmetic, and reach eight times as far if an operand is f64 or c128.
    int least = -1000;
    int most = 1000;
    // Choices of NAME.fill, with a | between them; or none. An operand takes those of its first entry.
    const char* fills = "constant|zero";
};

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

    std::vector<Extreme> extremes = {};
};

// In a file under table/: const bool registered = add_rows({...});
bool add_rows(std::initializer_list<Row> rows) noexcept;

// Null if there is none.
const Row* find_row(std::string_view operation);

bool matches(std::string_view patterns, const std::string& name);

} // namespace hardening
