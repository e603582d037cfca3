// The kernels of a plan's cubin. The generated source defines kPlanConfig and PlanWorker first.
#pragma once

#include "runtime/kernel/worker.cuh"
#include "tasks/gemm/linear/pack.h"

extern "C" __global__ void __launch_bounds__(mpk::kWorkerThreads, 1)
    mpk_worker(const __grid_constant__ mpk::Launch launch,
               const __grid_constant__ mpk::Bindings<kPlanConfig.bindings> bindings) {
  PlanWorker::run(launch, bindings);
}

/// Packs a weight when it is bound.
extern "C" __global__ void mpk_pack(const __grid_constant__ mpk::linear::PackJob job) {
  using mpk::i64;
  const i64 stride = i64{gridDim.x} * blockDim.x;
  for (i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x; i < job.pieces(); i += stride) {
    job.move(i);
  }
}
