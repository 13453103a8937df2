# Decides whether the Python package is built, and for which interpreter. Under pip it also picks the back end and
# finds this machine's cards, as scripts/build.sh does.

function(crosswave_ask_scripts result)
  execute_process(COMMAND bash -c [[source scripts/environment.sh && "$@"]] bash ${ARGN} OUTPUT_VARIABLE answer
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" , answer "${answer}")
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()

set(test_environment ${PROJECT_SOURCE_DIR}/build/tools/oracles)
set(builds_python ON)
if(SKBUILD)
  set(asked ${CROSSWAVE_BACKEND})
  crosswave_ask_scripts(CROSSWAVE_BACKEND choose_backend ${asked})
  # An image is often built where no GPU shows, and run where one does.
  if(NOT asked AND CROSSWAVE_BACKEND STREQUAL emu)
    crosswave_ask_scripts(CROSSWAVE_BACKEND toolkit_backend ${CROSSWAVE_ARCHITECTURES})
    string(COMPARE NOTEQUAL ${CROSSWAVE_BACKEND} emu packs_emulator)
  endif()
  crosswave_ask_scripts(found_cards local_architectures ${CROSSWAVE_BACKEND})
  string(APPEND CROSSWAVE_EXTRA_ARCHITECTURES ,${found_cards})
elseif(NOT CROSSWAVE_PYTHON STREQUAL auto)
  set(builds_python ${CROSSWAVE_PYTHON})
  find_program(Python_EXECUTABLE ${CROSSWAVE_PYTHON} NO_CACHE)
elseif(CROSSWAVE_BUILD_TESTS AND NOT CROSSWAVE_SANITIZE AND EXISTS ${test_environment}/lib/python3.12/site-packages/nanobind)
  set(Python_EXECUTABLE ${test_environment}/bin/python)
else()
  set(builds_python OFF)
endif()
