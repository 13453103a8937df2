// A run is the neighbouring elements of a row that one thread moves at once. A policy says how:
//
//   const Runs::Raw raw = Runs::fetch(matrix, row, column, wanted);   // zeros if it is not wanted
//   const Vector<float, Runs::length> values = Runs::floats(matrix, raw);
//   Runs::write(matrix, row, column, values);
//
// A fetch does not wait for its data, so a kernel starts all of them before it converts the first.
#pragma once

#include "platform/device/optional_load.hpp"
#include "tile/arithmetic.hpp"
#include "tile/floats.hpp"

namespace cw {

// f16, bf16 or f32 with any strides, or absent. A vector is a matrix with one stride of 0.
struct FloatMatrix {
    void* data;
    cw_dtype dtype;
    int64_t row_stride;
    int64_t column_stride;

    [[nodiscard]] CW_HOST_DEVICE bool present() const { return dtype != CW_NONE; }

    [[nodiscard]] CW_HOST_DEVICE AnyFloats at(int64_t row, int64_t column) const {
        return AnyFloats{data, dtype} + (row * row_stride + column * column_stride);
    }

    // For a column stride of 1.
    template <class T>
    [[nodiscard]] CW_DEVICE T* address(int64_t row, int64_t column) const {
        return static_cast<T*>(data) + row * row_stride + column;
    }

    // Whether every run that starts at a multiple of `length` is contiguous and aligned. True if it is absent.
    [[nodiscard]] bool has_runs_of(int length) const {
        if (!present() || length == 1) return true;
        const int alignment = smaller(length * float_bytes(dtype), chunk_bytes);
        return column_stride == 1 && is_aligned(data, alignment) && row_stride * float_bytes(dtype) % alignment == 0;
    }
};

// Aligned runs of a type that is known when the kernel is compiled.
template <class T, int Length = 8>
struct TypedRuns {
    static constexpr int length = Length;
    static constexpr cw_dtype dtype = std::is_same_v<T, float> ? CW_F32 : (std::is_same_v<T, Half> ? CW_F16 : CW_BF16);
    using Raw = Vector<uint32_t, sizeof(T) * Length / 4>;

    static CW_DEVICE Raw fetch(const FloatMatrix& matrix, int64_t row, int64_t column, bool wanted) {
        return load_or_zero<Raw>(matrix.address<T>(row, column), wanted);
    }

    static CW_DEVICE Vector<float, Length> floats(const FloatMatrix& /*matrix*/, const Raw& raw) {
        return to_floats(bit_cast<Vector<T, Length>>(raw));
    }

    static CW_DEVICE void write(const FloatMatrix& matrix, int64_t row, int64_t column,
                                const Vector<float, Length>& values) {
        store(matrix.address<T>(row, column), bit_cast<Raw>(from_floats<T>(values)));
    }
};

// Aligned runs of whichever type the matrix has. They take the registers of f32.
template <int Length = 8>
struct AlignedRuns {
    static constexpr int length = Length;
    static constexpr cw_dtype dtype = CW_NONE;
    using Narrow = Vector<uint32_t, Length / 2>;
    using Raw = Vector<uint32_t, Length>;

    static CW_DEVICE Raw fetch(const FloatMatrix& matrix, int64_t row, int64_t column, bool wanted) {
        Raw raw{};
        if (wanted && matrix.dtype == CW_F32) raw = load<Raw>(matrix.address<float>(row, column));
        if (wanted && matrix.dtype != CW_F32) {
            const auto narrow = load<Narrow>(matrix.address<Half>(row, column));
            CW_UNROLL
            for (int word = 0; word < Length / 2; ++word) raw[word] = narrow[word];
        }
        return raw;
    }

    static CW_DEVICE Vector<float, Length> floats(const FloatMatrix& matrix, const Raw& raw) {
        if (matrix.dtype == CW_F32) return bit_cast<Vector<float, Length>>(raw);
        const Narrow narrow = bit_cast<Vector<Narrow, 2>>(raw)[0];
        if (matrix.dtype == CW_F16) return TypedRuns<Half, Length>::floats(matrix, narrow);
        return TypedRuns<BFloat16, Length>::floats(matrix, narrow);
    }

    static CW_DEVICE void write(const FloatMatrix& matrix, int64_t row, int64_t column,
                                const Vector<float, Length>& values) {
        with_float_type(matrix.dtype,
                        [&]<class T>(T) CW_INLINE_LAMBDA { TypedRuns<T, Length>::write(matrix, row, column, values); });
    }
};

// Single elements: any type, any strides.
struct ElementRuns {
    static constexpr int length = 1;
    static constexpr cw_dtype dtype = CW_NONE;
    using Raw = uint32_t;

    static CW_DEVICE Raw fetch(const FloatMatrix& matrix, int64_t row, int64_t column, bool wanted) {
        const int64_t offset = row * matrix.row_stride + column * matrix.column_stride;
        Raw raw = 0;
        if (wanted && matrix.dtype == CW_F32) raw = load<uint32_t>(static_cast<const float*>(matrix.data) + offset);
        if (wanted && matrix.dtype != CW_F32) raw = load<uint16_t>(static_cast<const Half*>(matrix.data) + offset);
        return raw;
    }

    static CW_DEVICE Vector<float, 1> floats(const FloatMatrix& matrix, Raw raw) {
        const float wide = bit_cast<float>(matrix.dtype == CW_F32 ? raw : raw << 16);
        return {matrix.dtype == CW_F16 ? to_float(Half{static_cast<uint16_t>(raw)}) : wide};
    }

    static CW_DEVICE void write(const FloatMatrix& matrix, int64_t row, int64_t column, const Vector<float, 1>& value) {
        matrix.at(row, column).write(value);
    }

    static CW_DEVICE float read(const FloatMatrix& matrix, int64_t row, int64_t column, bool wanted = true) {
        return floats(matrix, fetch(matrix, row, column, wanted))[0];
    }
};

// Whole runs of any type, with any strides. A fetch of these does wait.
struct GatheredRuns {
    static constexpr int length = 8;
    using Raw = Vector<float, length>;

    static CW_DEVICE Raw fetch(const FloatMatrix& matrix, int64_t row, int64_t column, bool wanted) {
        return wanted ? matrix.at(row, column).gather<length>(matrix.column_stride, length) : Raw{};
    }
    static CW_DEVICE Raw floats(const FloatMatrix& /*matrix*/, const Raw& raw) { return raw; }
    static CW_DEVICE void write(const FloatMatrix& matrix, int64_t row, int64_t column, const Raw& values) {
        matrix.at(row, column).scatter(matrix.column_stride, length, values);
    }
};

// The same offset, computed here and once. Otherwise nvcc repeats its multiplications at each conditional access.
CW_DEVICE int64_t computed_once(int64_t offset) {
    const auto halves = bit_cast<Vector<uint32_t, 2>>(offset);
    return bit_cast<int64_t>(Vector<uint32_t, 2>{opaque(halves[0]), opaque(halves[1])});
}

// The part of a matrix that starts at this element. Offsets from there are small, and cost less than 64-bit ones.
template <class Runs>
CW_DEVICE FloatMatrix matrix_from(FloatMatrix matrix, int64_t row, int64_t column) {
    const int64_t offset = row * matrix.row_stride + column * (Runs::length == 1 ? matrix.column_stride : 1);
    const int bytes = float_bytes(Runs::dtype != CW_NONE ? Runs::dtype : matrix.dtype);
    matrix.data = static_cast<char*>(matrix.data) + computed_once(offset * bytes);
    return matrix;
}

} // namespace cw
