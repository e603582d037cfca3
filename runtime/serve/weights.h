// Where a model's weights and its drafter's come from.
#pragma once

#include <filesystem>
#include <string>

#include "mpk/generator.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/plan/model.h"

namespace mpk {

/// Throws unless `draft`, as in CompileOptions, is empty or the kind that the plan drafts with.
void check_drafter(const ModelLimits& limits, const std::string& draft);

/// Checks at once that the folders hold what the plan was compiled for.
WeightSource model_weights(const Plan& plan, const std::filesystem::path& folder,
                           const GeneratorOptions& options = {});

}  // namespace mpk
