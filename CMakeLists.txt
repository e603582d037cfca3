# Asking for 3.25 makes that version's FindCUDAToolkit look for a library that CUDA 13 lacks.
cmake_minimum_required(VERSION 3.24)
# pyproject.toml states the version too.
project(mpk VERSION 0.2.0 LANGUAGES CXX)

option(MPK_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(MPK_PYTHON "Build the Python package" OFF)
option(MPK_WERROR "Treat warnings as errors" OFF)
set(MPK_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# A source takes far less time to compile than the headers that all of them share. Only a compiler
# cache does better with one at a time.
if(NOT DEFINED CMAKE_UNITY_BUILD AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 32)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(GNUInstallDirs)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Device code is built by NVRTC when a plan is compiled, so nvcc is not needed.
if(SKBUILD)
  include(tools/cmake/cuda_wheels.cmake)
endif()
if(NOT TARGET CUDA::nvrtc)
  find_package(CUDAToolkit 13.0 REQUIRED)
endif()
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(Threads REQUIRED)

# GCC 12 reports a false overlap inside std::string under -Wrestrict.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> $<$<BOOL:${MPK_WERROR}>:-Werror>)
# CUDA::nvrtc brings in the driver, which must not become a dependency.
add_link_options(LINKER:--as-needed)
if(MPK_SANITIZE)
  # Under a sanitizer GCC 12 sees uninitialised members inside std::regex.
  add_compile_options(-fsanitize=${MPK_SANITIZE} -fno-sanitize-recover=all
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${MPK_SANITIZE})
endif()

# What the project's own sources need, and its users do not.
add_library(mpk_internal INTERFACE)
target_include_directories(mpk_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(mpk_internal INTERFACE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS tasks/*.cpp runtime/*.cpp)
add_library(mpk_runtime SHARED ${runtime_sources})
# The host executor's time goes here. In a large unit, GCC stops inlining its inner calls.
set_source_files_properties(tasks/gemm/linear/host_run.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(mpk::runtime ALIAS mpk_runtime)
target_include_directories(mpk_runtime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/tasks/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>)
target_compile_features(mpk_runtime PUBLIC cxx_std_20)
# The static CUDA runtime opens the driver on first use, so the library loads without one.
target_link_libraries(mpk_runtime PRIVATE mpk_internal CUDA::cudart_static)
target_link_options(mpk_runtime PRIVATE LINKER:--exclude-libs,ALL)

# Writes NAME.cpp, in which the function NAME gives the text of the files that follow.
function(mpk_embed name)
  add_custom_command(
    OUTPUT ${name}.cpp
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} "-DFILES=${ARGN}"
            -DOUTPUT=${PROJECT_BINARY_DIR}/${name}.cpp -P tools/cmake/embed.cmake
    DEPENDS ${ARGN} tools/cmake/embed.cmake
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    VERBATIM)
  # Alone it rebuilds quickly, and the linter can read the other sources before it exists.
  set_source_files_properties(${PROJECT_BINARY_DIR}/${name}.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  tasks/*.h tasks/*.cuh runtime/kernel/*)
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  graphs/families/*.json graphs/drafters/*.json graphs/blocks/*.json)
mpk_embed(embedded_headers ${device_headers})
mpk_embed(embedded_families ${families})

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS compiler/*.cpp)
add_library(mpk_compiler SHARED ${compiler_sources}
  ${PROJECT_BINARY_DIR}/embedded_headers.cpp ${PROJECT_BINARY_DIR}/embedded_families.cpp)
add_library(mpk::compiler ALIAS mpk_compiler)
target_include_directories(mpk_compiler PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/compiler/include>)
target_link_libraries(mpk_compiler PUBLIC mpk_runtime PRIVATE mpk_internal CUDA::nvrtc)
if(MPK_SANITIZE STREQUAL thread)
  # Its threads only share out loops, and the float64 reference would take minutes.
  target_compile_options(mpk_compiler PRIVATE -fno-sanitize=thread)
endif()
# It upgrades old plans for the runtime, so a program needs it even if it calls nothing in it.
target_link_options(mpk_compiler INTERFACE
  LINKER:--push-state,--no-as-needed,$<TARGET_FILE:$<TARGET_NAME:mpk_compiler>>,--pop-state)

add_library(mpk_cli OBJECT tools/cli/common.cpp tools/cli/report.cpp tools/cli/bench_graph.cpp)
target_link_libraries(mpk_cli PUBLIC mpk_compiler mpk_internal CLI11::CLI11 CUDA::cudart_static)
target_compile_definitions(mpk_cli PRIVATE MPK_VERSION="${PROJECT_VERSION}")
add_executable(mpk-compile tools/cli/compile.cpp tools/cli/tune.cpp)
target_link_libraries(mpk-compile PRIVATE mpk_cli)
add_executable(mpk-run tools/cli/run.cpp)
target_link_libraries(mpk-run PRIVATE mpk_cli)
add_executable(mpk-generate tools/cli/generate.cpp tools/cli/bench_decode.cpp)
target_link_libraries(mpk-generate PRIVATE mpk_cli)

# Nearly all their compile time goes into parsing flags.
foreach(target mpk_cli mpk-compile mpk-run mpk-generate)
  target_compile_options(${target} PRIVATE -O1)
endforeach()

# Source that works with one version works with all later ones, but must be compiled again.
set_target_properties(mpk_runtime mpk_compiler PROPERTIES SOVERSION ${PROJECT_VERSION})
set_target_properties(mpk_runtime PROPERTIES EXPORT_NAME runtime)
set_target_properties(mpk_compiler PROPERTIES EXPORT_NAME compiler)
install(TARGETS mpk_runtime mpk_compiler EXPORT mpk INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS mpk-compile mpk-run mpk-generate)
install(DIRECTORY tasks/include/ runtime/include/ compiler/include/ TYPE INCLUDE)
install(EXPORT mpk NAMESPACE mpk:: FILE mpkConfig.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/mpk)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(mpkConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/mpkConfigVersion.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/mpk)

if(MPK_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  add_subdirectory(tools/python)
endif()

if(MPK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
