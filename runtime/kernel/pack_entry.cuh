// The kernel that packs a matrix when it is bound.
#pragma once

#include "tasks/gemm/linear/pack.h"

extern "C" __global__ void mpk_pack(const __grid_constant__ mpk::linear::PackJob job) {
  using mpk::i64;
  const i64 stride = i64{gridDim.x} * blockDim.x;
  for (i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x; i < job.pieces(); i += stride) {
    job.move(i);
  }
}
