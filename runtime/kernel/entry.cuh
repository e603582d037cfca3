// A plan's persistent kernel. The generated source defines kPlanConfig and PlanWorker first.
#pragma once

#include "runtime/kernel/worker.cuh"

extern "C" __global__ void __launch_bounds__(worker_threads(kPlanConfig), 1)
    mpk_worker(const __grid_constant__ mpk::Launch launch,
               const __grid_constant__ mpk::Bindings<kPlanConfig.bindings> bindings) {
  PlanWorker::run(launch, bindings);
}
