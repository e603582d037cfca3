// All that a table is compiled from. A plan keeps it, so that it can be tuned and upgraded.
#pragma once

#include <functional>
#include <optional>

#include "compiler/model/slice.h"
#include "runtime/plan/ladder.h"

namespace mpk {

struct Target {
  Rung rung;  ///< With the values that tuning chose, if any.
  int workers;
  int kernel_cc;  ///< 0 for no kernel.
  /// In place of the Config::easing that follows from the rung's.
  std::optional<int> easing = std::nullopt;
};

struct Recipe {
  std::string source;
  std::map<std::string, i64> dims;
  std::vector<CustomCode> custom;
  Target target;
};

/// With the ladder's own rung.
Recipe recipe_of(const PlanData& plan);

Plan compile(const Recipe& recipe);

/// Compiles a model's tables side by side.
Plan compile(ImportedModel imported, const std::function<Target(const ModelSlice&)>& target_of);

}  // namespace mpk
