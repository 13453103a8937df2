# The emulator: kernels are host code.

list(JOIN emulated_chips | emulated_pattern)
list(JOIN emulated_chips ", " emulated_names)
crosswave_choose_architectures(${emulated_pattern} ${emulated_names} ${emulated_chips})
list(APPEND architectures ${default_architectures})
set(kernel_language CXX)
# GCC merges the identical functions of different tile sizes, and then miscompiles one by the bounds of the other.
# At -O2 the kernels take a third longer to compile, and their time goes in the emulator itself.
set(kernel_options -x c++ -O1 -Wno-array-bounds $<$<CXX_COMPILER_ID:GNU>:-fno-ipa-icf>)
set(kernel_patterns *.hip *.cu)
set(platform_patterns emulator/*.cpp)

# Statically, so that the library needs nothing of Boost's at run time.
find_path(BOOST_CONTEXT_INCLUDE_DIR boost/context/detail/fcontext.hpp REQUIRED)
find_library(BOOST_CONTEXT_LIBRARY libboost_context.a REQUIRED)
find_package(Threads REQUIRED)
add_library(crosswave_vendor INTERFACE)
target_include_directories(crosswave_vendor SYSTEM INTERFACE ${BOOST_CONTEXT_INCLUDE_DIR})
target_link_libraries(crosswave_vendor INTERFACE ${BOOST_CONTEXT_LIBRARY} Threads::Threads)

if(CROSSWAVE_SANITIZE)
  add_compile_options(-fsanitize=${CROSSWAVE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${CROSSWAVE_SANITIZE})
  set(CMAKE_CXX_FLAGS_RELEASE -O1)
endif()
