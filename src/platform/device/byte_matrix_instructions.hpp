// The matrix instructions for 8-bit inputs. A and B are both int8_t, or both of the chip's two fp8 types.
#pragma once

#include "platform/device/matrix_instructions.hpp"
#include "platform/numbers/float8.hpp"

namespace cw {

template <class A>
using SumOf = std::conditional_t<std::is_same_v<A, int8_t>, int32_t, float>;

template <class A, int Count>
using SumsOf = Registers<SumOf<A>, Count>;

// gfx90a: int8.
template <class A>
CW_DEVICE SumsOf<A, 4> byte_mfma_16x16x16(uint32_t a, uint32_t b, SumsOf<A, 4> c);

// gfx942: int8 and FNUZ fp8. gfx950 reads the same instructions' fp8 as OCP.
template <class A, class B>
CW_DEVICE SumsOf<A, 4> byte_mfma_16x16x32(Words2 a, Words2 b, SumsOf<A, 4> c);
template <class A, class B>
CW_DEVICE SumsOf<A, 16> byte_mfma_32x32x16(Words2 a, Words2 b, SumsOf<A, 16> c);

// gfx950: int8, and OCP fp8.
template <class A>
CW_DEVICE SumsOf<A, 4> byte_mfma_16x16x64(Words4 a, Words4 b, SumsOf<A, 4> c);
template <class A, class B>
CW_DEVICE Floats16 byte_mfma_32x32x64(Words8 a, Words8 b, Floats16 c);

// RDNA 3: int8.
template <class A>
CW_DEVICE SumsOf<A, 8> byte_wmma_16x16x16(Words4 a, Words4 b, SumsOf<A, 8> c);

// RDNA 4: int8 and OCP fp8.
template <class A, class B>
CW_DEVICE SumsOf<A, 8> byte_wmma_16x16x16(Words2 a, Words2 b, SumsOf<A, 8> c);

// NVIDIA: int8, and from sm_89 OCP fp8.
template <class A, class B>
CW_DEVICE SumsOf<A, 4> byte_mma_16x8x32(Words4 a, Words2 b, SumsOf<A, 4> c);

// With ScaledCodes. A lane's scales are in the low bytes of their words: see the atoms for whose they are.
// For fp4 alone: the sources disagree on which lanes hold fp8's scales.
template <class Codes>
CW_DEVICE Floats16 scaled_mfma_32x32x64(Words4 a, Words4 b, Floats16 c, uint32_t a_scale, uint32_t b_scale);
// 32 bytes deep.
template <class Codes>
CW_DEVICE Floats4 scaled_mma_16x8(Words4 a, Words2 b, Floats4 c, uint32_t a_scales, uint32_t b_scales);

} // namespace cw

#if defined(__HIP__)
#include "platform/amd/byte_matrix_instructions.hpp"
#elif defined(__CUDACC__)
#include "platform/nvidia/byte_matrix_instructions.hpp"
#else
#include "platform/emulator/byte_matrix_instructions.hpp"
#endif
