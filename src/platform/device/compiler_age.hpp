#pragma once

namespace cw {

// Before CUDA 13 and clang 22, some kernels need a few more registers. A source's host and device passes agree on it.
#if defined(__CUDACC__)
constexpr bool compiler_is_older = __CUDACC_VER_MAJOR__ < 13;
#elif defined(__HIP__)
constexpr bool compiler_is_older = __clang_major__ < 22;
#else
constexpr bool compiler_is_older = false;
#endif

} // namespace cw
