// From a model's graph to the graphs of its tables.
#pragma once

#include <string>
#include <vector>

#include "compiler/model/import.h"
#include "runtime/plan/model.h"

namespace mpk {

/// The rows of a model's longest table. That is for a wide worker, whose tiles follow the live
/// rows.
constexpr int kLongChunk = 4096;

struct ModelSlice {
  TableRole role;
  int rows;
  std::string graph;
  /// One with fewer rows, if any, for a model that no wide worker can run.
  std::string narrow_graph = {};
};

struct SlicedModel {
  ModelLimits limits;
  std::vector<ModelSlice> slices;  ///< In the order of Model::tables.
};

SlicedModel slice_model(const ImportedModel& imported);

}  // namespace mpk
