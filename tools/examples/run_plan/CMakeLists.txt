cmake_minimum_required(VERSION 3.24)
project(run_plan LANGUAGES CXX)

find_package(mpk REQUIRED)
find_package(CUDAToolkit REQUIRED)  # For this program's own cudaMalloc.

add_executable(run_plan main.cpp)
target_link_libraries(run_plan PRIVATE mpk::runtime CUDA::cudart_static)
