// config.json, as transformers 4 and 5 write it.
#pragma once

#include "runtime/io/json.h"
#include "tasks/common/base.h"

namespace mpk {

struct ModelConfig {
  std::string_view family;  ///< The path of its graph.
  Json dims;                ///< A family's graph takes those that it declares.
  i64 context;              ///< The most tokens that the model is made for.
  Json settings;  ///< What a checkpoint must share with this one, besides its tensors' shapes.
};

/// Throws for anything that would change the model's results and that mpk does not have.
ModelConfig read_config(const Json& config);

}  // namespace mpk
