// HIP 5's headers read a macro that clang 22 no longer defines. The build puts this before them; see rocm.cmake.
#pragma once

#if !defined(__AMDGCN_WAVEFRONT_SIZE)
#if defined(__GFX9__) || !defined(__HIP_DEVICE_COMPILE__)
#define __AMDGCN_WAVEFRONT_SIZE 64
#else
#define __AMDGCN_WAVEFRONT_SIZE 32
#endif
#endif
