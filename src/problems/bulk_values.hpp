#pragma once

#include <algorithm>
#include <cstring>

#include "problems/problem.hpp"

namespace problems {

// A problem whose inputs may be gigabytes, which would take seconds to draw element by element.
class BulkProblem : public Problem {
  protected:
    using Problem::Problem;

    // As `values`, but a large array is made of pieces from random places in a smaller one.
    Array bulk_values(Setup& setup, const std::string& name, cw_dtype dtype, const Sizes& sizes, double low = -1,
                      double high = 1) {
        constexpr int64_t pool_size = int64_t{1} << 21;
        constexpr int64_t piece = 10007;
        if (setup.shapes_only || setup.file(name) != nullptr || element_count(sizes) <= 4 * pool_size) {
            return values(setup, name, dtype, sizes, low, high);
        }
        const Array pool = values(setup, name, dtype, {pool_size}, low, high);
        Array array(dtype, sizes);
        const size_t width = array.element_bytes();
        for (int64_t first = 0; first < array.count(); first += piece) {
            std::memcpy(array.bytes() + first * width, pool.bytes() + random().integer(0, pool_size - piece) * width,
                        std::min(piece, array.count() - first) * width);
        }
        return array;
    }
};

} // namespace problems
