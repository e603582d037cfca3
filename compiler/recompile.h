#pragma once

#include "runtime/plan/ladder.h"
#include "runtime/plan/plan_data.h"

namespace mpk {

/// The plan's own graph, for the same workers and GPU, with other values in its rung. It has no
/// companions.
PlanData recompile(const PlanData& plan, const Rung& rung);

}  // namespace mpk
