# The Python package. pip installs it; any other build assembles it in python/ under the build folder, from links to
# the sources, ready for PYTHONPATH.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# PyPI has DLPack's header in the package of its makers' FFI, which need not be importable.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import importlib.util as util; print(util.find_spec('tvm_ffi').origin)"
                OUTPUT_VARIABLE ffi_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
cmake_path(GET ffi_package PARENT_PATH ffi_folder)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS ${ffi_folder}/include NO_CACHE)
if(NOT DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "The Python package needs dlpack/dlpack.h, 1.2 or later: pip install apache-tvm-ffi")
endif()

set(package_folder ${PROJECT_BINARY_DIR}/python/crosswave)
add_custom_target(crosswave-python)

# Puts a module that links the library at the package's top level, and into the wheel.
function(crosswave_package_module target)
  target_link_libraries(${target} PRIVATE crosswave)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_folder} INSTALL_RPATH $ORIGIN)
  add_dependencies(crosswave-python ${target})
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION crosswave)
  endif()
endfunction()

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/crosswave/*.h)
add_custom_command(OUTPUT tables.cpp DEPENDS generate_tables.py ../../scripts/c_api.py ${headers} VERBATIM
                   COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/generate_tables.py tables.cpp)
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN crosswave ${sources} tables.cpp)
target_include_directories(_native PRIVATE native)
target_include_directories(_native SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})
crosswave_package_module(_native)

# nanobind's own sources are not ours to warn about or lint.
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^nanobind")
foreach(target IN LISTS targets)
  target_compile_options(${target} PRIVATE -w)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/jax/CMakeLists.txt)
  add_subdirectory(jax)
endif()

if(packs_emulator) # a second library, which crosswave/_emulator.py loads where there is no GPU
  find_library(BOOST_CONTEXT_LIBRARY libboost_context.a)
  if(NOT BOOST_CONTEXT_LIBRARY)
    message(FATAL_ERROR "This machine shows no GPU, so the package also gets the emulator, which needs Boost.Context: "
                        "install libboost-context-dev, or set CROSSWAVE_BACKEND=${CROSSWAVE_BACKEND} to do without")
  endif()
  include(ExternalProject)
  set(folder ${PROJECT_BINARY_DIR}/emulator)
  string(REPLACE ";" , family_list "${families}")
  ExternalProject_Add(crosswave_emulator SOURCE_DIR ${PROJECT_SOURCE_DIR} BINARY_DIR ${folder} BUILD_ALWAYS ON
                      CMAKE_ARGS -DCROSSWAVE_BACKEND=emu -DCROSSWAVE_FAMILIES=${family_list} -DCROSSWAVE_PYTHON=OFF
                                 -DCROSSWAVE_BUILD_TESTS=OFF -DCROSSWAVE_BUILD_TOOLS=OFF
                                 -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
                                 -DBOOST_CONTEXT_LIBRARY=${BOOST_CONTEXT_LIBRARY}
                      INSTALL_COMMAND "" DEPENDS crosswave)
  install(FILES ${folder}/lib/$<TARGET_FILE_NAME:crosswave> DESTINATION crosswave
          RENAME emulator_for_${CROSSWAVE_BACKEND}.so)
endif()

if(SKBUILD) # a wheel holds no links, so the library goes in once, under its SONAME
  install(FILES $<TARGET_FILE:crosswave> DESTINATION crosswave RENAME $<TARGET_SONAME_FILE_NAME:crosswave>)
  return()
endif()

file(MAKE_DIRECTORY ${package_folder})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/crosswave crosswave/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(RELATIVE_PATH source ${package_folder} ${CMAKE_CURRENT_SOURCE_DIR}/crosswave/${entry})
  file(CREATE_LINK ${source} ${package_folder}/${entry} SYMBOLIC)
endforeach()

if(CROSSWAVE_BUILD_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/python tests)
endif()
