# One test for all the files, since importing the frameworks takes longer than most of them.
# It is the longest test, and its cost makes it start first.
add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q -rs WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(python PROPERTIES SKIP_RETURN_CODE 77 LABELS python TIMEOUT 2400 COST 100
                     ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)

add_test(NAME python.pretrained COMMAND ${Python_EXECUTABLE} -m pytest -q -rs -m pretrained
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(python.pretrained PROPERTIES SKIP_RETURN_CODE 77 LABELS "python;release" TIMEOUT 2400 COST 50
                     ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)

# The tests above have the newest Transformers. These are the oldest of release 5, and the two ends of release 4,
# which `scripts/setup.sh old-transformers` installs.
# The newest huggingface_hub has a plugin for pytest, which cannot load beside the older ones that they need.
if(CROSSWAVE_BACKEND STREQUAL emu AND CROSSWAVE_PYTHON STREQUAL auto
   AND EXISTS ${PROJECT_SOURCE_DIR}/build/tools/transformers-5.17.0)
  foreach(version 5.17.0 4.57.6 4.46.3)
    set(files tests/python/test_transformers.py)
    if(version VERSION_GREATER 5)
      list(APPEND files tests/python/test_model_families.py tests/python/test_model_attention.py
           tests/python/test_model_quantized.py)
    endif()
    add_test(NAME python.transformers-${version} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
             COMMAND ${Python_EXECUTABLE} -m pytest -q -rs --disable-plugin-autoload
                     ${files} -k "not compile and not finds_fla")
    set(folders ${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/build/tools/transformers-${version})
    set_tests_properties(python.transformers-${version} PROPERTIES LABELS "python;release" TIMEOUT 600 COST 20
                         ENVIRONMENT "PYTHONPATH=${folders};CROSSWAVE_TEST_TRANSFORMERS=${version}")
  endforeach()
endif()

if(CROSSWAVE_BACKEND STREQUAL emu AND EXISTS ${PROJECT_SOURCE_DIR}/.git AND CROSSWAVE_PYTHON STREQUAL auto)
  add_test(NAME python.wheel COMMAND ${PROJECT_SOURCE_DIR}/scripts/check-wheel.sh)
  set_tests_properties(python.wheel PROPERTIES LABELS "python;release" TIMEOUT 1200 COST 50)
endif()

if(NOT CROSSWAVE_BACKEND STREQUAL emu)
  add_test(NAME python.host COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_gpu_build.py)
  set_tests_properties(python.host PROPERTIES LABELS host ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
