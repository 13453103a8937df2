// What the sparse suites share.
#pragma once

#include "crosswave/sparse.h"
#include "support/testing.hpp"

namespace sparse_cases {

using problems::Array;
using problems::Files;
using problems::Problem;
using problems::reals;
using Numbers = std::vector<double>;

// Several tiles, with a row that crosses some and a stretch of empty rows that fills one.
inline const std::string skewed = "pattern=skewed m=4000 k=300 longest=4500 ";
inline const std::string modest = "pattern=skewed m=300 k=90 longest=1200 ";
inline const std::vector<std::string> value_types = {"f16", "bf16", "f32", "f64", "c64", "c128"};
inline const std::vector<std::string> formats = {"format=csr ", "format=coo ", "format=coo sorted=0 "};

inline Files coordinates(const Numbers& shape, const Numbers& rows, const Numbers& columns, const Numbers& values) {
    return {{"a.shape", reals(CW_I64, shape)},
            {"a.rows", reals(CW_I64, rows)},
            {"a.columns", reals(CW_I64, columns)},
            {"a.values", reals(CW_F32, values)}};
}

inline Files with(Files files, const std::string& name, Array more) {
    files[name] = std::move(more);
    return files;
}

inline Numbers numbers_of(Problem& problem, const std::string& operand) {
    const Array found = problem.operand(operand).download();
    Numbers numbers(found.count());
    for (int64_t index = 0; index < found.count(); ++index) numbers[index] = found.at(index);
    return numbers;
}

// Calls `after` when each instance that takes the problem has run.
inline void for_each_instance(Problem& problem, const std::function<void()>& after) {
    int ran = 0;
    for (const cw_candidate& candidate : problem.candidates()) {
        if (candidate.refusal != nullptr) continue;
        INFO(candidate.instance);
        problem.run(candidate.instance);
        after();
        ++ran;
    }
    CHECK(ran > 0);
}

inline void check_exactly(const std::string& operation, const std::string& keys, const Files& files,
                          const std::string& operand, const Numbers& expected) {
    INFO(operation << " " << keys);
    const auto problem = testing::make(operation, keys, files);
    for_each_instance(*problem, [&] { CHECK(numbers_of(*problem, operand) == expected); });
}

inline void upload(const cw_tensor& to, const void* from, size_t bytes, size_t offset = 0) {
    crosswave::check(cw_copy(testing::handle(), static_cast<char*>(to.data) + offset, from, bytes, nullptr));
    crosswave::check(cw_stream_synchronize(testing::handle(), nullptr));
}

} // namespace sparse_cases
