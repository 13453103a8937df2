# A project of a user's; scripts/check-install.sh puts the GEMM examples beside it.
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES C CXX)

find_package(crosswave 0.1 REQUIRED)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -pedantic -Werror)

add_executable(linear_layer linear_layer.cpp)
target_link_libraries(linear_layer PRIVATE crosswave::crosswave)
add_executable(bf16_product bf16_product.c)
target_link_libraries(bf16_product PRIVATE crosswave::crosswave)
