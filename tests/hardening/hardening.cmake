# One suite for all operations. Included by tests/CMakeLists.txt.

set(folder ${CMAKE_CURRENT_LIST_DIR})
set(fields ${PROJECT_BINARY_DIR}/generated/tests/argument_fields.inc)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/crosswave/*.h)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/tests)
add_custom_command(OUTPUT ${fields} COMMAND ${Python3_EXECUTABLE} ${folder}/list_fields.py ${fields}
                   DEPENDS ${headers} ${folder}/list_fields.py ${PROJECT_SOURCE_DIR}/scripts/c_api.py)

file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/table/*.cpp)
list(REMOVE_ITEM sources ${folder}/fuzz_readers.cpp)
add_executable(test-hardening ${sources} ${fields})
target_include_directories(test-hardening PRIVATE ${PROJECT_BINARY_DIR}/generated/tests)
target_link_libraries(test-hardening PRIVATE crosswave_test_support crosswave_problems ${CMAKE_DL_LIBS})

# Argument checks are the same on every chip, and wild data and streams on every chip of a kind.
set(kinds_of_chip ${architectures})
list(FILTER kinds_of_chip INCLUDE REGEX "gfx942|gfx950|gfx1100|gfx1201|sm_90a")
if(NOT kinds_of_chip)
  set(kinds_of_chip ${first_chip})
endif()
list(GET kinds_of_chip 0 one_chip)
crosswave_add_test_on_chips(hardening.random hardening "${architectures}" test-hardening [random])
crosswave_add_test_on_chips(hardening.wild hardening "${kinds_of_chip}" test-hardening [wild])
crosswave_add_test_on_chips(hardening.streams hardening "${kinds_of_chip}" test-hardening [streams])
crosswave_add_test_on_chips(hardening.arguments hardening ${one_chip} test-hardening [arguments])

if(CROSSWAVE_BACKEND STREQUAL emu)
  set(readers src/problems/io/npy.cpp src/problems/io/output_file.cpp src/problems/io/matrix_market.cpp src/problems/array.cpp
              src/problems/io/input_file.cpp src/dispatch/tuning.cpp src/dispatch/tensor.cpp src/platform/host/error.cpp)
  list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(fuzz-readers ${folder}/fuzz_readers.cpp ${readers})
  target_include_directories(fuzz-readers PRIVATE . ../include ../perf ../src)
  find_package(ZLIB REQUIRED)
  target_link_libraries(fuzz-readers PRIVATE ZLIB::ZLIB)
  crosswave_add_test(hardening.readers hardening "" "" fuzz-readers)
  crosswave_add_pytest(tools.abi ${folder}/test_abi.py)
endif()
