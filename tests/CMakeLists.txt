find_package(Catch2 REQUIRED)
include(Catch)
find_program(MPK_NVDISASM nvdisasm HINTS ${CUDAToolkit_BIN_DIR})

# The tests spend their time in the libraries, and would take longer to optimise than to run.
add_compile_options(-O0)
# This file compiles Catch2 itself, which is slow to instrument and is not under test.
set_source_files_properties(support/main.cpp PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=all SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp ops/cases/*.cpp)
list(FILTER support EXCLUDE REGEX "/device_[a-z]+.cpp$")
add_library(mpk_test_support STATIC ${support})
target_link_libraries(mpk_test_support PUBLIC mpk_compiler mpk_internal Catch2::Catch2)
target_compile_definitions(mpk_test_support PUBLIC
  MPK_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  MPK_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
  MPK_NVDISASM="${MPK_NVDISASM}")

# These folders' cases run on each device. They are compiled once, and linked into a host suite and
# into the GPU suite. See support/device.h.
function(add_device_cases target)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PRIVATE mpk_test_support)
endfunction()

add_device_cases(mpk_op_cases ops)
add_device_cases(mpk_executor_cases runtime/executor serve)

# A suite is the sources in some folders. Each of its cases is a test, so that ctest can spread them.
function(add_suite target label)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE mpk_test_support)
  catch_discover_tests(${target} TEST_PREFIX "${label}: " PROPERTIES
    LABELS ${label} SKIP_RETURN_CODE 77 ENVIRONMENT MPK_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
endfunction()

add_suite(mpk_kernel_tests kernel kernel)
add_suite(mpk_executor_tests threads runtime/threads)
target_sources(mpk_executor_tests PRIVATE support/device_host.cpp)
target_link_libraries(mpk_executor_tests PRIVATE mpk_executor_cases)
add_suite(mpk_tests host tasks runtime compiler models)
target_sources(mpk_tests PRIVATE support/device_host.cpp)
target_link_libraries(mpk_tests PRIVATE mpk_op_cases)
add_suite(mpk_cli_tests cli cli)
add_dependencies(mpk_cli_tests mpk-compile mpk-run mpk-generate)
add_suite(mpk_gpu_tests gpu gpu)
add_dependencies(mpk_gpu_tests mpk-compile mpk-run)
target_sources(mpk_gpu_tests PRIVATE support/device_gpu.cpp)
target_link_libraries(mpk_gpu_tests PRIVATE mpk_op_cases mpk_executor_cases CUDA::cudart_static)

add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/installed_example.sh
  ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${CUDAToolkit_BIN_DIR}/..)
set_tests_properties(package PROPERTIES LABELS package)

if(MPK_PYTHON)
  add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(python PROPERTIES LABELS python ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;MPK_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache")
endif()

# libFuzzer comes with Clang. Other builds still compile its targets, which keeps them up to date.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(mpk_fuzz_targets OBJECT ${fuzz_sources})
target_link_libraries(mpk_fuzz_targets PUBLIC mpk_compiler mpk_internal)
target_compile_definitions(mpk_fuzz_targets PUBLIC MPK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(MPK_SANITIZE MATCHES fuzzer)
  target_compile_options(mpk_fuzz_targets PRIVATE -O1)
  # Not the whole support library, whose main is Catch2's.
  file(GLOB seeds CONFIGURE_DEPENDS ops/cases/*.cpp)
  add_executable(mpk_fuzz ${seeds} support/graphs.cpp)
  target_link_libraries(mpk_fuzz PRIVATE mpk_fuzz_targets -fsanitize=fuzzer)
endif()

# Only so that the linter knows how to compile the example.
add_executable(run_plan EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tools/examples/run_plan/main.cpp)
target_link_libraries(run_plan PRIVATE mpk::runtime CUDA::cudart_static)
