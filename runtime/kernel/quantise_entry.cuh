// The kernel that quantises a model's matrices as they load.
#pragma once

#include "tasks/formats/quantise_job.h"

extern "C" __global__ void mpk_quantise(const __grid_constant__ mpk::QuantiseJob job) {
  const auto piece = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (piece < job.pieces()) job.run(piece);
}
