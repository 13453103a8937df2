# Every test has one of these tags, and each tag of each program is a ctest test on each chip:
#   [host] needs no device   [small] seconds even on an instruction-level simulator   [medium] the rest
#   [data] reads CROSSWAVE_TEST_DATA   [large] needs a real GPU and tens of gigabytes

find_package(Catch2 3 QUIET)
if(NOT Catch2_FOUND)
  find_package(Catch2 2.13 REQUIRED)
endif()
find_package(Threads REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

add_compile_options(-O1) # the tests' time goes in the library and the references

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(crosswave_test_support OBJECT ${sources})
target_include_directories(crosswave_test_support PUBLIC .)
target_link_libraries(crosswave_test_support PUBLIC crosswave_problems Catch2::Catch2 Threads::Threads)
target_compile_definitions(crosswave_test_support PUBLIC CATCH_MAJOR_VERSION=${Catch2_VERSION_MAJOR})

set(chips_with_atoms ${architectures})
list(REMOVE_ITEM chips_with_atoms gfx908 gfx1030)

# ARGN is the command. On the emulator, `chip` and `order` choose what it runs on.
function(crosswave_add_test name label chip order)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS "${label};${chip}" TIMEOUT 1200
                       ENVIRONMENT "CROSSWAVE_EMU_ARCH=${chip};CROSSWAVE_EMU_ORDER=${order}")
  # The emulator is always there, so only a test that needs files or packages from outside has a reason to skip.
  if(NOT CROSSWAVE_BACKEND STREQUAL emu OR label MATCHES "^(data|tools)$")
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endfunction()

# These two chips have most of the kernels. Any other has some of its own in the suites named here, and the label
# `release` marks the tests that would run the same kernels again.
set(own_suites_of_gfx942 .)
set(own_suites_of_sm_90a .)
set(own_suites_of_gfx1100 "^(moe|quant|recurrent|ssm)[.]|^hardening.random") # the last stands in for the other products
set(own_suites_of_gfx950 "^(block_sparse|gemm|moe|quant)[.]") # for the rest of its own, CI has time for the small cases
set(own_suites_of_gfx1201 ${own_suites_of_gfx950})
set(own_suites_of_gfx90a "^(conv|quant)[.]")
set(own_suites_of_sm_89 "^(norm|quant)[.]")
set(chips_with_no_own_kernel sm_86)

function(crosswave_add_test_on_chips name label chips)
  if(NOT CROSSWAVE_BACKEND STREQUAL emu)
    crosswave_add_test(${name} ${label} "" "" ${ARGN})
    return()
  endif()
  foreach(chip IN LISTS chips)
    crosswave_add_test(${name}.${chip} ${label} ${chip} forward ${ARGN})
    # The small cases take seconds, and reach every instance of every chip.
    if(chip IN_LIST chips_with_no_own_kernel OR
       (NOT label STREQUAL small AND NOT (own_suites_of_${chip} AND name MATCHES "${own_suites_of_${chip}}")))
      set_property(TEST ${name}.${chip} APPEND PROPERTY LABELS release)
    endif()
    if(label STREQUAL small AND chip MATCHES "gfx942|gfx950|sm_90a")
      crosswave_add_test(${name}.${chip}.reversed ${label} ${chip} reverse ${ARGN})
    endif()
  endforeach()
endfunction()

# Under the Python that has the other projects' packages, if scripts/setup.sh has installed that.
find_program(test_python python PATHS ${PROJECT_SOURCE_DIR}/build/tools/oracles/bin NO_DEFAULT_PATH NO_CACHE)
if(NOT test_python)
  set(test_python PYTHONPATH=${PROJECT_SOURCE_DIR}/build/tools/site ${Python3_EXECUTABLE})
endif()

function(crosswave_add_pytest name script)
  crosswave_add_test(${name} tools "" "" env CROSSWAVE_BENCH=$<TARGET_FILE:crosswave-bench> ${test_python} -B -m pytest
                     -q -rs --disable-plugin-autoload ${script})
endfunction()

list(GET architectures 0 first_chip)

function(crosswave_add_suite name)
  add_executable(test-${name} ${ARGN})
  target_link_libraries(test-${name} PRIVATE crosswave_test_support crosswave_problems)

  set(tags)
  foreach(source IN LISTS ARGN)
    file(STRINGS ${source} lines REGEX "\"\\[(host|small|medium|data|large)\\]")
    string(APPEND tags "${lines}")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  if(tags MATCHES "\\[host\\]")
    crosswave_add_test(${name}.host host "" "" test-${name} [host])
  endif()
  if(tags MATCHES "\\[small\\]")
    crosswave_add_test_on_chips(${name}.small small "${architectures}" test-${name} [small])
  endif()
  if(tags MATCHES "\\[medium\\]") # by exclusion, so that a test with no tag still runs
    crosswave_add_test_on_chips(${name}.medium medium "${chips_with_atoms}" test-${name} ~[host]~[small]~[data]~[large])
  endif()
  if(tags MATCHES "\\[data\\]")
    crosswave_add_test_on_chips(${name}.data data "${chips_with_atoms}" test-${name} [data])
  endif()
  if(tags MATCHES "\\[large\\]" AND NOT CROSSWAVE_BACKEND STREQUAL emu)
    crosswave_add_test(${name}.large large "" "" test-${name} [large])
    set_tests_properties(${name}.large PROPERTIES RESOURCE_LOCK device_memory)
  endif()
endfunction()

foreach(family IN LISTS families)
  file(GLOB sources CONFIGURE_DEPENDS ops/${family}/*.cpp)
  crosswave_add_suite(${family} ${sources})
endforeach()

include(hardening/hardening.cmake)

# An example checks its own result, and exits with 77 if there is no GPU. Those in no folder use several families.
crosswave_family_files(examples ${PROJECT_SOURCE_DIR}/docs/examples/@/*.c*)
if(families STREQUAL all_families)
  file(GLOB mixed_examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/examples/*.c*)
endif()
foreach(example IN LISTS examples mixed_examples)
  get_filename_component(name ${example} NAME_WE)
  add_executable(example-${name} ${example})
  target_link_libraries(example-${name} PRIVATE crosswave m)
  set_target_properties(example-${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  crosswave_add_test(example.${name} example "" "" example-${name})
endforeach()

# These use GEMM as their example of an operation.
if(gemm IN_LIST families)
  file(GLOB sources CONFIGURE_DEPENDS dispatch/*.cpp)
  crosswave_add_suite(dispatch ${sources})
endif()

# The command-line tools, as users call them: the shared tests, and any in a family's folder.
crosswave_family_files(tool_tests ${CMAKE_CURRENT_SOURCE_DIR}/ops/@/test_*.py)
if(gemm IN_LIST families)
  file(GLOB shared_tool_tests CONFIGURE_DEPENDS tools/test_*.py)
endif()
foreach(script IN LISTS shared_tool_tests tool_tests)
  get_filename_component(name ${script} NAME_WE)
  string(REPLACE test_ tools. name ${name})
  crosswave_add_pytest(${name} ${script})
endforeach()

# The emulator and the tile layer, from the inside.
if(CROSSWAVE_BACKEND STREQUAL emu AND NOT CROSSWAVE_ARCHITECTURES)
  file(GLOB sources CONFIGURE_DEPENDS platform/*.cpp tile/*.cpp)
  add_executable(test-internals ${sources})
  target_link_libraries(test-internals PRIVATE crosswave_test_support crosswave_problems crosswave_platform)
  crosswave_add_test(internals.host host "" "" test-internals ~[data])
  crosswave_add_test(internals.data data "" "" test-internals [data])
endif()
