// The matrix instructions. A back end defines those that its chips have; T is the type of the inputs, which arrive
// as the raw words of a lane's operand registers. Hopper's are in hopper_instructions.hpp.
#pragma once

#include "platform/device/instructions.hpp"

namespace cw {

using Words2 = Registers<uint32_t, 2>;
using Words4 = Registers<uint32_t, 4>;
using Words8 = Registers<uint32_t, 8>;
using Floats4 = Registers<float, 4>;
using Floats8 = Registers<float, 8>;
using Floats16 = Registers<float, 16>;

// CDNA. T is Half or BFloat16, and float for the last two.
template <class T>
CW_DEVICE Floats4 mfma_16x16x16(Words2 a, Words2 b, Floats4 c);
template <class T>
CW_DEVICE Floats16 mfma_32x32x8(Words2 a, Words2 b, Floats16 c);
template <class T>
CW_DEVICE Floats4 mfma_16x16x4(T a, T b, Floats4 c);
template <class T>
CW_DEVICE Floats16 mfma_32x32x2(T a, T b, Floats16 c);

// gfx950.
template <class T>
CW_DEVICE Floats4 mfma_16x16x32(Words4 a, Words4 b, Floats4 c);
template <class T>
CW_DEVICE Floats16 mfma_32x32x16(Words4 a, Words4 b, Floats16 c);
// Each 16 lanes read 4 rows of 16 columns from shared memory. Lane L names row L / 4 from column 4 (L % 4) on, and
// gets column L.
template <class T>
CW_DEVICE Words2 load_columns(const T* shared);

// Of the waves on a SIMD that are ready, the one of highest priority issues first.
template <int Priority>
CW_DEVICE void set_wave_priority();

// RDNA 3.
template <class T>
CW_DEVICE Floats8 wmma_16x16x16(Words8 a, Words8 b, Floats8 c);

// RDNA 4.
template <class T>
CW_DEVICE Floats8 wmma_16x16x16(Words4 a, Words4 b, Floats8 c);

// NVIDIA.
template <class T>
CW_DEVICE Floats4 mma_16x8x16(Words4 a, Words2 b, Floats4 c);
// ldmatrix: lane L names row L % 8 of the 8 x 8 matrix L / 8, and gets a word of each of the four.
template <bool Transposed>
CW_DEVICE Words4 load_matrices(const void* shared_row);

} // namespace cw

#if defined(__HIP__)
#include "platform/amd/matrix_instructions.hpp"
#elif defined(__CUDACC__)
#include "platform/nvidia/matrix_instructions.hpp"
#else
#include "platform/emulator/matrix_instructions.hpp"
#endif
