# One test for all the files, since importing the frameworks takes longer than most of them.
# It is the longest test, and its cost makes it start first.
add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q -rs WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(python PROPERTIES SKIP_RETURN_CODE 77 LABELS python TIMEOUT 2400 COST 100
                     ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)

if(CROSSWAVE_BACKEND STREQUAL emu AND EXISTS ${PROJECT_SOURCE_DIR}/.git AND CROSSWAVE_PYTHON STREQUAL auto)
  add_test(NAME python.wheel COMMAND ${PROJECT_SOURCE_DIR}/scripts/check-wheel.sh)
  set_tests_properties(python.wheel PROPERTIES LABELS python TIMEOUT 1200 COST 50)
endif()

if(NOT CROSSWAVE_BACKEND STREQUAL emu)
  add_test(NAME python.host COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_gpu_build.py)
  set_tests_properties(python.host PROPERTIES LABELS host ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
