// Arguments that several of the family's operations take.
#pragma once

#include "dispatch/operation.hpp"
#include "ops/embedding/problem.hpp"

namespace cw::embedding {

template <class T>
Strided<T> strided(const Argument& vector) {
    return {static_cast<const T*>(vector.data()), vector.stride(0)};
}

// Along the first axis.
inline Integers integers(const Argument& argument) {
    const bool wide = argument.dtype() == CW_I64;
    return {static_cast<char*>(argument.data()), argument.stride(0) * (wide ? 8 : 4), wide ? 4U : 0U, wide ? 0 : 31};
}

inline void check_needed(const Argument& needed, const Argument& given) {
    if (needed.present() || !given.present()) return;
    fail(CW_INVALID_ARGUMENT, "%s is absent but %s is not: it is then required", needed.name(), given.name());
}

// `per_feature` has an element for each feature, and `extra` more.
inline int64_t count_features(const Argument& per_feature, int extra) {
    if (per_feature.rank(1).size(0) <= extra) {
        fail(CW_INVALID_ARGUMENT, "%s has %" PRId64 " elements: there must be at least one feature", per_feature.name(),
             per_feature.size(0));
    }
    check_limit("the number of features", per_feature.size(0) - extra, INT32_MAX);
    return per_feature.size(0) - extra;
}

inline Bags describe_bags(const Argument& indices, const Argument& offsets, int64_t features,
                          bool equal_batches = true) {
    indices.types(index_types).rank(1);
    const int64_t count = offsets.types(index_types).rank(1).size(0) - 1;
    if (count < 0 || (equal_batches && count % features != 0)) {
        fail(CW_INVALID_ARGUMENT,
             "offsets has %" PRId64 " elements: it must have one for each bag of the %" PRId64
             " features, and one more",
             count + 1, features);
    }
    if (offsets.dtype() == CW_I32 && indices.size(0) > INT32_MAX) {
        fail(CW_INVALID_ARGUMENT, "indices has %" PRId64 " elements: offsets must then be i64", indices.size(0));
    }
    return {integers(indices), integers(offsets), {}, indices.size(0), count, features, count / features, false};
}

inline Remap describe_hash_table(const Argument& table, const Argument& offsets, int32_t hash_bits) {
    table.types(index_types).rank(2).axis_size(1, 2, "a key and a row");
    if (hash_bits != 32 && hash_bits != 64) {
        fail(CW_INVALID_ARGUMENT, "hash_bits is %d: it must be 32 or 64, the width of the keys that filled the table",
             hash_bits);
    }
    const Integers keys = integers(table);
    Integers rows = keys;
    if (keys.data != nullptr) rows.data += table.stride(1) * static_cast<int64_t>(cw_dtype_size(table.dtype()));
    return {hash_bits == 32 ? Remap::Kind::hash32 : Remap::Kind::hash64, keys, rows, table.size(0),
            strided<int64_t>(offsets.type(CW_I64))};
}

inline Remap describe_remap_array(const Argument& array, const Argument& offsets) {
    array.types(index_types).rank(1);
    return {Remap::Kind::array, {}, integers(array), array.size(0), strided<int64_t>(offsets.type(CW_I64))};
}

inline Fp8Format describe_fp8(int32_t exponent_bits, int32_t bias) {
    check_range("fp8_exponent_bits", exponent_bits, 1, 7);
    check_range("fp8_exponent_bias", bias, 0, 120);
    return Fp8Format::make(exponent_bits, bias);
}

inline void check_byte_rows(const Argument& rows) {
    if (rows.type(CW_U8).rank(2).stride(1) == 1 || rows.size(1) <= 1 || rows.elements() == 0) return;
    fail(CW_INVALID_ARGUMENT, "%s.strides[1] is %" PRId64 ": the bytes of a row must be contiguous", rows.name(),
         rows.stride(1));
}

inline uintptr_t address_of(const Argument& argument) { return reinterpret_cast<uintptr_t>(argument.data()); }

inline Matrix matrix_of(const Argument& argument) {
    return {argument.data(), argument.dtype(), argument.stride(0), argument.stride(1)};
}

} // namespace cw::embedding
