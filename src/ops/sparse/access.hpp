// How kernels read and write the operands, whose types are known at compile time or only at run time.
#pragma once

#include "ops/sparse/problem.hpp"
#include "platform/device/pinned.hpp"
#include "platform/host/launch.hpp"
#include "tile/architecture.hpp"
#include "tile/arithmetic.hpp"

namespace cw::sparse {

template <class T>
constexpr bool is_narrow = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

// The type that sums of T are kept in.
template <class T>
using SumOf = std::conditional_t<is_narrow<T>, float, T>;

template <class T>
constexpr cw_dtype dtype_of() {
    if constexpr (is_narrow<T>) {
        return std::is_same_v<T, Half> ? CW_F16 : CW_BF16;
    } else {
        return scalar_dtype<T>;
    }
}

template <class To, class From>
CW_DEVICE To convert(From value) {
    if constexpr (is_narrow<From>) {
        return scalar_cast<To>(to_float(value));
    } else if constexpr (is_narrow<To>) {
        return from_float<To>(value);
    } else {
        return scalar_cast<To>(value);
    }
}

// The hot case: every value is a T, the sparse arrays are contiguous, and the sizes fit in 32 bits.
template <class T, class StoredIndexType = int32_t>
struct FixedTypes {
    using Stored = T;
    using StoredIndex = StoredIndexType;
    using Scalar = SumOf<T>;
    using Index = int32_t;
    static constexpr bool fixed = true;

    template <class Visit>
    static CW_DEVICE void with_stored(cw_dtype /*dtype*/, const Visit& visit) {
        visit(T{});
    }
};

// Any operands that sums of type T can hold. The branches are uniform, and stand outside the loops that load.
template <class T>
struct AnyTypes {
    using Scalar = T;
    using Index = int64_t;
    static constexpr bool fixed = false;

    template <class Visit>
    static CW_DEVICE void with_stored(cw_dtype dtype, const Visit& visit) {
        if (dtype == CW_F32) return visit(float{});
        if constexpr (std::is_same_v<T, float>) {
            dtype == CW_F16 ? visit(Half{}) : visit(BFloat16{});
        } else {
            if constexpr (std::is_same_v<T, Complex<double>>) {
                if (dtype == CW_F64) return visit(double{});
                if (dtype == CW_C64) return visit(Complex<float>{});
            }
            visit(T{});
        }
    }
};

// On the host: calls `visit` with a value of the type that `dtype` names.
template <class Visit>
void with_value_type(cw_dtype dtype, const Visit& visit) {
    if (dtype == CW_F16) return visit(Half{});
    if (dtype == CW_BF16) return visit(BFloat16{});
    with_scalar_type(dtype, visit);
}

template <class T, bool Contiguous = false>
struct Strided {
    T* data;
    int64_t stride;

    CW_DEVICE T* address(int64_t index) const { return data + (Contiguous ? index : index * stride); }
    CW_DEVICE T operator[](int64_t index) const { return load_constant<T>(address(index)); }
    CW_DEVICE T read_once(int64_t index) const { return load_streaming<T>(address(index)); }
    CW_DEVICE Strided from(int64_t first) const { return {pinned(address(first)), stride}; }
};

// One batch of an Indices or a Values.
template <class T, bool Contiguous = false, class Array>
CW_DEVICE Strided<T, Contiguous> view_of(const Array& array, int64_t batch = 0) {
    return {static_cast<T*>(array.data) + batch * array.batch_stride, array.stride};
}

template <class Types = AnyTypes<float>, class Visit>
CW_DEVICE void with_indices(const Indices& indices, int64_t batch, const Visit& visit) {
    if constexpr (Types::fixed) {
        visit(view_of<typename Types::StoredIndex, true>(indices, batch));
    } else {
        indices.is_wide() ? visit(view_of<int64_t>(indices, batch)) : visit(view_of<int32_t>(indices, batch));
    }
}

// On the host, for a matrix whose two index arrays have one type.
template <class Visit>
auto with_index_type(const Matrix& a, const Visit& visit) {
    return a.columns.is_wide() ? visit(int64_t{}) : visit(int32_t{});
}

// An index that does not fit stays out of range, and on its own side.
template <class Index, class Stored>
CW_DEVICE Index narrowed(Stored index) {
    if constexpr (sizeof(Index) < sizeof(Stored)) return static_cast<Index>(clamped<Stored>(index, -1, INT32_MAX));
    return static_cast<Index>(index);
}

// Where a batch's padding begins.
CW_DEVICE int64_t end_of(const Matrix& a, int64_t batch = 0) { return a.ends != nullptr ? a.ends[batch] : a.entries; }

// The first index in [low, high) at which `holds` is false, or `high`. It holds for a prefix; if it does not, the
// result is still in the range. Each round has `Ways - 1` loads in flight.
template <int Ways = 2, class Holds>
CW_DEVICE int64_t first_failing(int64_t low, int64_t high, const Holds& holds) {
    while (low < high) {
        const auto step = static_cast<int64_t>(static_cast<uint64_t>(high - low) / Ways) + 1;
        int passed = 0;
        CW_UNROLL
        for (int way = 1; way < Ways; ++way) {
            const int64_t probe = low + way * step - 1;
            passed += int{holds(smaller(probe, high - 1))} & int{probe < high};
        }
        low += passed * step;
        high = smaller(high, low + step - 1);
    }
    return low;
}

// Conversions only move values and compare them with zero, so they see a value as its bits.
using Bits128 = Vector<uint64_t, 2>;

template <class Visit>
CW_DEVICE void with_bits_type(int bytes, const Visit& visit) {
    if (bytes == 4) return visit(uint32_t{});
    if (bytes == 8) return visit(uint64_t{});
    bytes == 2 ? visit(uint16_t{}) : visit(Bits128{});
}

template <class Bits>
CW_DEVICE bool is_zero(Bits bits, cw_dtype dtype) {
    if constexpr (sizeof(Bits) == 16) {
        return (bits[0] | bits[1]) << 1 == 0;
    } else if constexpr (sizeof(Bits) == 8) {
        return (bits & (dtype == CW_C64 ? 0x7FFFFFFF7FFFFFFFU : 0x7FFFFFFFFFFFFFFFU)) == 0;
    } else {
        return static_cast<Bits>(bits << 1) == 0;
    }
}

CW_DEVICE void copy_value(const Values& to, int64_t to_index, const Values& from, int64_t index, int64_t batch = 0) {
    with_bits_type(to.bytes, [&]<class Bits>(Bits) CW_INLINE_LAMBDA {
        store(view_of<Bits>(to).address(to_index), view_of<Bits>(from, batch)[index]);
    });
}

CW_DEVICE void write_padding(const Result& result, int64_t index) {
    const Matrix& b = result.b;
    if (!b.compressed) b.rows.set(index, result.pads_out_of_range ? b.row_count : 0);
    b.columns.set(index, result.pads_out_of_range ? b.column_count : 0);
    with_bits_type(b.values.bytes, [&]<class Bits>(Bits zero)
                                       CW_INLINE_LAMBDA { store(view_of<Bits>(b.values).address(index), zero); });
}

template <class T>
CW_DEVICE T* element_of(const Dense& dense, int64_t batch, int64_t row, int64_t column) {
    return static_cast<T*>(dense.data) + batch * dense.batch_stride + row * dense.row_stride +
           column * dense.column_stride;
}

// For kernels in which each thread takes one item.
struct ItemKernel : KernelDefaults {
    using Arch = AnyChip;
    static constexpr int threads = 256;

    static CW_DEVICE int64_t item_of(int64_t block) { return block * threads + thread_index(); }
    static Grid grid_for(int64_t items) { return {divide_up(items, threads)}; }
};

} // namespace cw::sparse
