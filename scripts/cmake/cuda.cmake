# NVIDIA: nvcc compiles the HIP sources, and the Hopper-only .cu ones.

crosswave_choose_architectures("sm_[0-9]+|sm_90a|compute_[0-9]+" sm_80 sm_90a compute_80)
list(TRANSFORM architectures REPLACE "^sm_90$" sm_90a) # Hopper is only worth building with wgmma
list(REMOVE_DUPLICATES architectures)
set(kernel_language CUDA)
set(kernel_patterns *.hip *.cu)
set(platform_patterns gpu_runtime.cpp nvidia/*.cpp nvidia/*.hip)

# Spelled out, since CMake before 3.25.2 knows neither C++20 for nvcc nor sm_90a.
set(kernel_options -std=c++20 --expt-relaxed-constexpr -Xfatbin=-compress-all -Xcompiler=-fno-strict-aliasing)
foreach(architecture IN LISTS architectures)
  string(REPLACE sm_ compute_ virtual ${architecture})
  list(APPEND kernel_options -gencode=arch=${virtual},code=${architecture})
endforeach()
set(CMAKE_CUDA_ARCHITECTURES OFF)

find_package(CUDAToolkit 12.3 REQUIRED)
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17) # overridden by the option above; without it CMake would ask for the C++ standard
set(CMAKE_CUDA17_STANDARD_COMPILE_OPTION "")
set(CMAKE_CUDA17_EXTENSION_COMPILE_OPTION "")

add_library(crosswave_vendor INTERFACE)
target_link_libraries(crosswave_vendor INTERFACE CUDA::cudart_static ${CMAKE_DL_LIBS})

if(CROSSWAVE_VENDOR_SPARSE)
  include(${CMAKE_CURRENT_LIST_DIR}/vendor_sparse.cmake)
  crosswave_use_vendor_sparse("${CUDA_cusparse_LIBRARY}")
endif()
