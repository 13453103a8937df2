// What the family's two files of tests share.
#pragma once

#include "crosswave/embedding.h"
#include "support/testing.hpp"

namespace embedding_cases {

using problems::Array;
using problems::Files;
using problems::integers;
using problems::Problem;
using problems::Sizes;
using testing::Sweep;

constexpr const char* lookup = "embedding_lookup";
constexpr const char* hashmap = "pruned_hashmap_lookup";
constexpr const char* bounds = "embedding_bounds_check";
constexpr std::array row_types = {"fp32", "fp16", "fp8", "int8", "int4", "int2"};

inline Sizes to_sizes(const Array& array) {
    Sizes values(array.count());
    for (int64_t index = 0; index < array.count(); ++index) values[index] = std::llrint(array.at(index));
    return values;
}

// Every instance against the reference; the problem is left with the last one's outputs.
inline std::unique_ptr<Problem> checked(const char* operation, const std::string& keys, const Files& files = {}) {
    INFO(operation << " " << keys);
    auto problem = testing::make(operation, keys, files);
    Sweep(operation).check(*problem);
    return problem;
}

inline Sizes result(Problem& problem, const char* name) { return to_sizes(problem.operand(name).download()); }

} // namespace embedding_cases
