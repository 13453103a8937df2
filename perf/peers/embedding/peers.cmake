# The `gather` baseline has a kernel of its own, in the language that HIP and CUDA share.
if(NOT CROSSWAVE_BACKEND STREQUAL emu)
  set(gather_kernel ${CMAKE_CURRENT_LIST_DIR}/gather_kernel.hip)
  crosswave_add_peer(gather crosswave_internals)
  target_sources(crosswave_peer_gather PRIVATE ${gather_kernel})
  set_source_files_properties(${gather_kernel} PROPERTIES LANGUAGE ${kernel_language} COMPILE_OPTIONS "${kernel_options}")
  set_target_properties(crosswave-bench PROPERTIES LINKER_LANGUAGE CXX)
endif()
