// A checkpoint's config.json, as its family reads it.
#pragma once

#include "compiler/model/family.h"
#include "tasks/common/base.h"

namespace mpk {

struct ModelConfig {
  Json dims;     ///< The values of the family's dims. One that differs between layers is a list.
  i64 context;   ///< The most tokens that the model is made for.
  Json tensors;  ///< The family's rules for tensors, with their expressions worked out.
  Json shared;   ///< The keys that another checkpoint must share to run with this one's plan.
};

/// Throws for what the family refuses. `context` is the dim of that name, or null if nobody set it.
ModelConfig read_config(const Family& family, const Json& config, const Json& context = {});

}  // namespace mpk
