// Further kernels of a plan that uses narrow MMAs. The generated source defines EmulatingWorker
// first: the same tasks, with those instructions' emulations.
#pragma once

#include "runtime/kernel/entry.cuh"

extern "C" __global__ void __launch_bounds__(worker_threads(kPlanConfig), 1)
    mpk_emulating_worker(const __grid_constant__ mpk::Launch launch,
                         const __grid_constant__ mpk::Bindings<kPlanConfig.bindings> bindings) {
  EmulatingWorker::run(launch, bindings);
}

extern "C" __global__ void mpk_compare_mmas(float tolerance, int* differs) {
  if (!PlanWorker::mmas_agree(tolerance)) *differs = 1;
}
