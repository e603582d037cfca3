// Errors and lifetimes of CUDA's C interface.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "runtime/io/fail.h"

namespace mpk {

/// `action` completes "cannot ...".
inline void check_cuda(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail<RunError>("cannot {}: {} ({})", action, cudaGetErrorString(status),
                 cudaGetErrorName(status));
}

template <auto Destroy>
struct DestroyWith {
  template <class T>
  void operator()(T* handle) const {
    Destroy(handle);
  }
};

/// Owns a CUDA handle.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyWith<Destroy>>;

}  // namespace mpk
