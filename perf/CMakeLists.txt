find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bench/*.cpp peers/*.cpp)
# The tuning file's writer is the library's own, which it does not export.
add_executable(crosswave-bench ${sources} ../src/dispatch/tuning.cpp ../src/platform/host/error.cpp)
target_include_directories(crosswave-bench PRIVATE . ../src)
target_include_directories(crosswave-bench SYSTEM PRIVATE ${CLI11_INCLUDE_DIR} ${JSON_INCLUDE_DIR})
target_link_libraries(crosswave-bench PRIVATE crosswave_problems)
set_target_properties(crosswave-bench PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}"
                      INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS crosswave-bench)

# `crosswave-bench check` carries its problems, so that an installed copy has them.
crosswave_family_files(lists ${CMAKE_CURRENT_SOURCE_DIR}/checks/@.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${lists})
foreach(list IN LISTS lists)
  file(READ ${list} text)
  string(APPEND checked_problems "${text}")
endforeach()
set(kernel_compiler "${CMAKE_${kernel_language}_COMPILER_ID} ${CMAKE_${kernel_language}_COMPILER_VERSION}")
configure_file(bench/check_inputs.cpp.in check_inputs.cpp @ONLY)
target_sources(crosswave-bench PRIVATE check_inputs.cpp)

# peers/<family>/<name>.cpp times a baseline, and is built where the libraries that it links are installed.
function(crosswave_add_peer name)
  crosswave_family_files(sources ${CMAKE_CURRENT_SOURCE_DIR}/peers/@/${name}.cpp)
  if(NOT sources)
    return()
  endif()
  add_library(crosswave_peer_${name} OBJECT ${sources})
  target_include_directories(crosswave_peer_${name} PRIVATE .)
  target_link_libraries(crosswave_peer_${name} PRIVATE crosswave_problems ${ARGN})
  target_link_libraries(crosswave-bench PRIVATE crosswave_peer_${name})
endfunction()

if(CROSSWAVE_BACKEND STREQUAL cuda)
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
  crosswave_add_peer(cublaslt CUDA::cublasLt CUDA::cudart_static)
  crosswave_add_peer(vendor_sparse crosswave_internals CUDA::cusparse CUDA::cudart_static)
  if(CUDNN_LIBRARY)
    crosswave_add_peer(cudnn ${CUDNN_LIBRARY} CUDA::cudart_static)
  endif()
elseif(CROSSWAVE_BACKEND STREQUAL rocm AND HIPSPARSE_LIBRARY)
  crosswave_add_peer(vendor_sparse crosswave_internals ${HIPSPARSE_LIBRARY})
endif()

# Anything else that a family's peers need.
crosswave_family_files(additions ${CMAKE_CURRENT_SOURCE_DIR}/peers/@/peers.cmake)
foreach(addition IN LISTS additions)
  include(${addition})
endforeach()
