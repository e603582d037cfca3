// The kernel that packs a matrix losslessly when it is bound.
#pragma once

#include "tasks/gemm/linear/lossless_job.h"

extern "C" __global__ void mpk_pack_losslessly(
    const __grid_constant__ mpk::linear::lossless::PackJob job) {
  using mpk::i64;
  const i64 stride = i64{gridDim.x} * blockDim.x;
  for (i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x; i < job.pieces(); i += stride)
    job.run(i, [&] { return atomicAdd(job.spill_count, 1U); });
}
