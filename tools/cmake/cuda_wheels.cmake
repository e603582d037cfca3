# The two CUDA targets that mpk uses, from NVIDIA's wheels if the Python of this build has them.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import nvidia.cu13 as m; print(*m.__path__, sep=';')"
  OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
foreach(root ${wheels})
  if(EXISTS ${root}/include/crt AND EXISTS ${root}/include/nvrtc.h AND EXISTS ${root}/lib/libcudart_static.a)
    add_library(CUDA::nvrtc SHARED IMPORTED)
    add_library(CUDA::cudart_static STATIC IMPORTED)
    set_target_properties(CUDA::nvrtc PROPERTIES IMPORTED_LOCATION ${root}/lib/libnvrtc.so.13)
    set_target_properties(CUDA::cudart_static PROPERTIES
      IMPORTED_LOCATION ${root}/lib/libcudart_static.a INTERFACE_LINK_LIBRARIES "dl;rt")
    set_target_properties(CUDA::nvrtc CUDA::cudart_static PROPERTIES
      INTERFACE_INCLUDE_DIRECTORIES ${root}/include)
    break()
  endif()
endforeach()
