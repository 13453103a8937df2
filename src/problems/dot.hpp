// A dot product in float64, and how far from it a matrix instruction's f32 sum may be.
#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>

#include "crosswave/core.h"

namespace problems {

// gfx90a's matrix instructions read bf16 subnormals, which lie under 1.2e-38, as zero.
inline double smallest_kept(cw_handle handle, cw_dtype dtype) {
    return dtype == CW_BF16 && std::string_view("gfx90a") == cw_get_device_info(handle)->architecture ? 0x1p-126 : 0;
}

struct Dot {
    double sum = 0;
    double magnitude = 0; // of the terms
    double flushable = 0; // what may be lost to a factor too small to be kept, or to a sum among the subnormals

    static Dot of(const float* first, const float* second, int64_t depth, double smallest) {
        Dot dot;
        for (int64_t term = 0; term < depth; ++term) dot.add(first[term], second[term], smallest);
        return dot;
    }

    void add(double first, double second, double smallest = 0) {
        const double product = first * second;
        sum += product;
        magnitude += std::abs(product);
        if (std::min(std::abs(first), std::abs(second)) < smallest) flushable += std::abs(product);
        // Instructions that flush their inputs flush their sums too.
        if (std::abs(product) < 0x1p-100 && product != 0) flushable += smallest != 0 ? 0x1p-126 : 0x1p-149;
    }

    // Roundings to nearest add up like a random walk. Tensor cores truncate, once an instruction, which adds up along
    // the sum itself.
    [[nodiscard]] double error(int64_t terms) const {
        const auto depth = static_cast<double>(terms);
        return 0x1p-24 * (4 * std::sqrt(depth) * magnitude + depth / 4 * std::abs(sum)) + flushable;
    }
};

} // namespace problems
