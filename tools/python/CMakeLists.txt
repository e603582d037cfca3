execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS core/module.cpp core/runner.cpp core/service.cpp)
target_link_libraries(_core PRIVATE mpk_compiler mpk_internal CUDA::cudart_static CUDA::nvrtc)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(_core PRIVATE MPK_VERSION="${PROJECT_VERSION}")
# nanobind's own sources are not this project's to check.
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(nanobind-static PRIVATE -w)
add_dependencies(_core mpk-compile mpk-run mpk-generate)

if(NOT SKBUILD)
  # With python/ of the build folder on PYTHONPATH, the package runs from its sources.
  set(package ${PROJECT_BINARY_DIR}/python/mpk)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB sources CONFIGURE_DEPENDS mpk/*.py mpk/_torch mpk/serve)
  foreach(path ${sources} ${PROJECT_SOURCE_DIR}/graphs ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    cmake_path(GET path FILENAME name)
    file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
  endforeach()
  return()
endif()

# NVRTC comes from NVIDIA's wheel beside the package, or else from a toolkit. It opens its builtins
# by name, a search that sees an RPATH but not a RUNPATH.
set(nvrtc nvidia/cu13/lib:/usr/local/cuda/lib64)
set(programs mpk-compile mpk-run mpk-generate)
set(libraries mpk_runtime mpk_compiler)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib:$ORIGIN/../${nvrtc})
set_target_properties(${programs} ${libraries} PROPERTIES
  INSTALL_RPATH $ORIGIN/../lib:$ORIGIN/../../${nvrtc})
foreach(target _core ${programs} ${libraries})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME python)
install(TARGETS _core DESTINATION .)
install(TARGETS ${programs} DESTINATION bin)
install(TARGETS ${libraries} LIBRARY DESTINATION lib NAMELINK_SKIP)
get_target_property(fmt_kind fmt::fmt TYPE)
if(fmt_kind STREQUAL SHARED_LIBRARY)
  get_target_property(fmt_name fmt::fmt LOCATION)
  install(FILES ${fmt_name} DESTINATION lib RENAME $<TARGET_SONAME_FILE_NAME:fmt::fmt>)
endif()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/graphs DESTINATION .)
