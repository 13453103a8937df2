# hipSPARSE or cuSPARSE is compiled against but not linked: the library loads it by its SONAME on first use.

macro(crosswave_use_vendor_sparse library)
  if(NOT EXISTS "${library}")
    message(FATAL_ERROR "The vendor's sparse library was not found: install it, or pass -DCROSSWAVE_VENDOR_SPARSE=OFF")
  endif()
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE vendor_headers COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "SONAME +([^\n]+)" vendor_soname "${vendor_headers}")
  get_filename_component(vendor_folder ${library} DIRECTORY)
  set_property(SOURCE src/platform/vendor_sparse/library.cpp PROPERTY COMPILE_DEFINITIONS
               CW_VENDOR_SPARSE_SONAME="${CMAKE_MATCH_1}" CW_VENDOR_SPARSE_FOLDER="${vendor_folder}")
  list(APPEND platform_patterns vendor_sparse/*.cpp)
endmacro()
