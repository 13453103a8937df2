# NVIDIA: nvcc compiles the HIP sources, and the Hopper-only .cu ones.

crosswave_choose_architectures("(sm|compute)_([89]|[1-9][0-9])[0-9]|sm_90a|sm_12[0-9][af]" "sm_80 and later"
                               sm_80 sm_86 sm_89 sm_90a sm_100 sm_120 compute_80)
find_package(CUDAToolkit 12.3 REQUIRED)
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17) # overridden by an option below; without it CMake would ask for the C++ standard
set(CMAKE_CUDA17_STANDARD_COMPILE_OPTION "")
set(CMAKE_CUDA17_EXTENSION_COMPILE_OPTION "")

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code --list-gpu-arch OUTPUT_VARIABLE nvcc_chips
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "(sm|compute)_[0-9]+" buildable "${nvcc_chips}")
list(APPEND buildable sm_90a)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.4) # it has no fp8 mma.sync, which these targets' kernels use
  list(REMOVE_ITEM buildable sm_89 compute_89 compute_90)
endif()
foreach(architecture IN LISTS architectures)
  string(REGEX REPLACE "[af]$" "" chip ${architecture})
  if(NOT chip IN_LIST buildable)
    message(FATAL_ERROR "CUDA ${CMAKE_CUDA_COMPILER_VERSION} cannot build '${architecture}': "
                        "use a newer CUDA, or compute_80, whose PTX runs on every later chip")
  endif()
endforeach()
foreach(architecture IN LISTS default_architectures)
  if(architecture IN_LIST buildable)
    list(APPEND architectures ${architecture})
  endif()
endforeach()
foreach(card IN LISTS local_cards)
  if(NOT card IN_LIST buildable)
    message(WARNING "CUDA ${CMAKE_CUDA_COMPILER_VERSION} cannot build for this machine's ${card}. "
                    "That card gets compute_80 PTX, which has no fp8 matrix instructions")
    set(card compute_80)
  endif()
  list(APPEND architectures ${card})
endforeach()
list(TRANSFORM architectures REPLACE "^sm_90$" sm_90a) # Hopper is only worth building with wgmma
# fp8 has its full rate only in code for the chip itself or, from CUDA 12.9, for its family: sm_120f runs on sm_121 too.
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.9)
  list(TRANSFORM architectures APPEND a REGEX "_12[0-9]$")
else()
  list(TRANSFORM architectures APPEND f REGEX "_12[0-9]$")
endif()
list(REMOVE_DUPLICATES architectures)

set(kernel_language CUDA)
set(kernel_patterns *.hip)
set(platform_patterns host/gpu_runtime.cpp nvidia/*.cpp nvidia/*.hip)

# Spelled out, since CMake before 3.25.2 knows neither C++20 for nvcc nor sm_90a.
set(kernel_options -std=c++20 --expt-relaxed-constexpr -Xfatbin=-compress-all -Xcompiler=-fno-strict-aliasing)
list(LENGTH architectures count)
if(count GREATER 3 AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND kernel_options --compress-mode=size) # a quarter smaller; drivers before 550 cannot load it
endif()
if(sm_90a IN_LIST architectures) # a .cu source has a body in no other target
  list(APPEND kernel_patterns *.cu)
  set(hopper_options ${kernel_options} -gencode=arch=compute_90a,code=sm_90a)
endif()
foreach(architecture IN LISTS architectures)
  string(REPLACE sm_ compute_ virtual ${architecture})
  list(APPEND kernel_options -gencode=arch=${virtual},code=${architecture})
endforeach()

add_library(crosswave_vendor INTERFACE)
target_link_libraries(crosswave_vendor INTERFACE CUDA::cudart_static ${CMAKE_DL_LIBS})

if(CROSSWAVE_VENDOR_SPARSE)
  include(${CMAKE_CURRENT_LIST_DIR}/vendor_sparse.cmake)
  crosswave_use_vendor_sparse("${CUDA_cusparse_LIBRARY}")
endif()
