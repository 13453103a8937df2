# AMD: an installed ROCm as it is, or Debian's HIP 5 headers with clang 19 and newer device libraries.

crosswave_choose_architectures("gfx(9[0-9a-f][0-9a-f]|1[0-9][0-9][0-9])" gfx90a gfx942 gfx1100)
set(kernel_language HIP)
set(kernel_options)
set(kernel_patterns *.hip)
set(platform_patterns gpu_runtime.cpp amd/*.cpp amd/*.hip)
set(CMAKE_HIP_ARCHITECTURES ${architectures})
set(CMAKE_HIP_STANDARD 20)
set(CMAKE_HIP_EXTENSIONS OFF)

set(CROSSWAVE_ROCM_DEVICE_LIBRARIES "" CACHE PATH "Prefix of rocm-device-libs, for use without a ROCm install")
if(CROSSWAVE_ROCM_DEVICE_LIBRARIES)
  find_program(CMAKE_HIP_COMPILER clang++-19 REQUIRED)
  set(CMAKE_HIP_COMPILER_ROCM_ROOT /usr)
  set(CMAKE_HIP_FLAGS_INIT
      "--rocm-path=/usr --rocm-device-lib-path=${CROSSWAVE_ROCM_DEVICE_LIBRARIES}/lib/amdgcn/bitcode")
  set(ENV{CMAKE_PREFIX_PATH} "${CROSSWAVE_ROCM_DEVICE_LIBRARIES}:$ENV{CMAKE_PREFIX_PATH}")
elseif(NOT CMAKE_HIP_COMPILER AND NOT DEFINED ENV{HIPCXX})
  find_program(CMAKE_HIP_COMPILER clang++ PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES llvm/bin lib/llvm/bin
               NO_DEFAULT_PATH REQUIRED)
endif()
enable_language(HIP)

# By name: find_package(hip) fails where there is no hipcc.
find_path(HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include REQUIRED)
find_library(HIP_LIBRARY amdhip64 HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/lib REQUIRED)
add_library(crosswave_vendor INTERFACE)
target_compile_definitions(crosswave_vendor INTERFACE __HIP_PLATFORM_AMD__=1)
target_include_directories(crosswave_vendor SYSTEM INTERFACE ${HIP_INCLUDE_DIR})
target_link_libraries(crosswave_vendor INTERFACE ${HIP_LIBRARY} ${CMAKE_DL_LIBS})

if(CROSSWAVE_VENDOR_SPARSE)
  include(${CMAKE_CURRENT_LIST_DIR}/vendor_sparse.cmake)
  find_library(HIPSPARSE_LIBRARY hipsparse HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/lib)
  crosswave_use_vendor_sparse("${HIPSPARSE_LIBRARY}")
endif()
