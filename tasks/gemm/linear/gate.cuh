#pragma once

#include "tasks/gemm/linear/gate.h"
#include "tasks/rowwise/formula/functions.cuh"

namespace mpk::linear {

template <Gate G, int Index = 0>
MPK_DEVICE float run_steps(float (&values)[kMaxGateSteps], float gate, float up) {
  constexpr formula::Step kStep = G.steps[Index];
  if constexpr (kStep.code == formula::kConstant) {
    values[Index] = __int_as_float(kStep.a);
  } else if constexpr (kStep.code == formula::kGiven) {
    values[Index] = kStep.c == 0 ? gate : up;
  } else {
    values[Index] =
        formula::apply_on_device<kStep.code>(values[kStep.a], values[kStep.b], values[kStep.c]);
  }
  if constexpr (Index + 1 < G.step_count) return run_steps<G, Index + 1>(values, gate, up);
  return values[Index];
}

template <Gate G>
MPK_DEVICE float apply_gate(float gate, float up) {
  if constexpr (G.step_count == 0) {
    return silu(gate) * up;
  } else {
    float values[kMaxGateSteps];
    return run_steps<G>(values, gate, up);
  }
}

}  // namespace mpk::linear
