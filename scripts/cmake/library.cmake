# libcrosswave.so. A .cpp file is host code; .hip holds kernels for every back end, and .cu those for Hopper alone.

string(TOUPPER ${CROSSWAVE_BACKEND} CROSSWAVE_BACKEND_UPPER)
list(JOIN architectures , CROSSWAVE_ARCHITECTURE_LIST)
configure_file(src/platform/chips/build_configuration.hpp.in generated/platform/chips/build_configuration.hpp)

add_library(crosswave_internals INTERFACE)
target_include_directories(crosswave_internals INTERFACE include src ${PROJECT_BINARY_DIR}/generated)
target_compile_options(crosswave_internals INTERFACE "$<$<COMPILE_LANGUAGE:CXX,HIP>:-fno-strict-aliasing>")
target_link_libraries(crosswave_internals INTERFACE crosswave_vendor)

# A source that includes all of ARGN, or nothing if there are none.
function(crosswave_join_sources result name)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE lines)
  list(JOIN lines "" text)
  if(ARGN)
    file(CONFIGURE OUTPUT joined/${name} CONTENT "${text}" @ONLY)
    set(${result} ${${result}} ${PROJECT_BINARY_DIR}/joined/${name} PARENT_SCOPE)
  endif()
endfunction()

function(crosswave_add_sources target folder)
  set(sources)
  foreach(pattern IN LISTS ARGN)
    file(GLOB_RECURSE found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/${pattern})
    # Reading the vendor's headers takes seconds for each source and target. CMake's UNITY_BUILD has no HIP.
    if(CROSSWAVE_UNITY_BUILD AND pattern MATCHES "^[*]([.]hip|[.]cu)$")
      crosswave_join_sources(sources ${folder}${CMAKE_MATCH_1} ${found})
    else()
      list(APPEND sources ${found})
    endif()
  endforeach()
  target_sources(${target} PRIVATE ${sources})
  list(FILTER sources EXCLUDE REGEX "\\.cpp$")
  set_source_files_properties(${sources} PROPERTIES LANGUAGE ${kernel_language} COMPILE_OPTIONS "${kernel_options}")
  if(hopper_options)
    list(FILTER sources INCLUDE REGEX "\\.cu$")
    set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${hopper_options}")
  endif()
endfunction()

# Apart from the rest, so that the emulator's own tests can link it.
add_library(crosswave_platform OBJECT)
crosswave_add_sources(crosswave_platform src/platform host/device.cpp host/error.cpp ${platform_patterns})
target_link_libraries(crosswave_platform PUBLIC crosswave_internals)

add_library(crosswave SHARED)
add_library(crosswave::crosswave ALIAS crosswave)
crosswave_add_sources(crosswave src/dispatch *.cpp *.hip)
foreach(family IN LISTS families)
  crosswave_add_sources(crosswave src/ops/${family} *.cpp ${kernel_patterns})
endforeach()
target_link_libraries(crosswave PRIVATE crosswave_platform)
target_include_directories(crosswave PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set(version_script ${PROJECT_SOURCE_DIR}/scripts/cmake/exports.map)
target_link_options(crosswave PRIVATE LINKER:--version-script=${version_script} LINKER:--no-undefined)
set_target_properties(crosswave PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LINKER_LANGUAGE CXX LINK_DEPENDS ${version_script} INSTALL_RPATH_USE_LINK_PATH ON)
