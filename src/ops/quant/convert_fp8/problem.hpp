#pragma once

#include "dispatch/table.hpp"
#include "platform/numbers/float8.hpp"

namespace cw::quant {

struct ConvertedTensor {
    void* data;
    cw_dtype dtype;
    int element_bytes;
    Float8Format format;          // if it is fp8
    int64_t strides[CW_MAX_RANK]; // the fastest axis first
};

// Axes are in y's order in memory, the fastest first, and those that continue each other are joined.
struct Conversion {
    ConvertedTensor x;
    ConvertedTensor y;
    int64_t sizes[CW_MAX_RANK];
    int rank;
    int64_t elements;
    float factor;

    [[nodiscard]] bool empty() const { return elements == 0; }
    [[nodiscard]] std::string summary() const;
};

void add_conversion_instances(Table<Conversion>& table);

} // namespace cw::quant
