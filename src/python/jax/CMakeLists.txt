# The XLA FFI handler that crosswave.jax loads. It needs jaxlib's headers, and neither Python's nor a vendor's.

execute_process(COMMAND ${Python_EXECUTABLE} -c
                        "import importlib.util; print(importlib.util.find_spec('jaxlib').submodule_search_locations[0])"
                OUTPUT_VARIABLE jaxlib_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS "${jaxlib_folder}/include/xla/ffi/api/ffi.h" OR NOT sparse IN_LIST families
   OR NOT tridiagonal IN_LIST families)
  message(STATUS "Leaving out crosswave.jax: it needs jaxlib, and the families sparse and tridiagonal")
  return()
endif()

add_library(crosswave_jax MODULE handler.cpp)
target_include_directories(crosswave_jax SYSTEM PRIVATE ${jaxlib_folder}/include)
crosswave_package_module(crosswave_jax)
