# Each operation's inputs, reference and cost, shared by the tests and the bench tool. An object library, since
# definitions register themselves.
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp io/*.cpp)
crosswave_family_files(definitions ${CMAKE_CURRENT_SOURCE_DIR}/@/*.cpp)
add_library(crosswave_problems OBJECT ${sources} ${definitions})
target_include_directories(crosswave_problems PUBLIC ..)
target_link_libraries(crosswave_problems PUBLIC crosswave PRIVATE Threads::Threads ZLIB::ZLIB)
