// From a model's graph to the graphs of its tables.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/plan/model.h"

namespace mpk {

struct ModelSlice {
  TableRole role;
  int rows;
  std::string graph;
};

struct SlicedModel {
  ModelLimits limits;
  std::vector<ModelSlice> slices;  ///< In the order of Model::tables.
};

/// `text` is the graph of an ImportedModel.
SlicedModel slice_model(std::string_view text);

}  // namespace mpk
