// From a model's graph to the graphs of its tables.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace mpk {

struct SlicedModel {
  std::string decode;  ///< The whole graph, and a sampler.
  /// Its layers through the last repeat, for chunks of one sequence.
  std::vector<std::string> prefills;
  std::string head;  ///< The layers after that, for one row.
  int batch;
};

/// `text` is the graph of an ImportedModel.
SlicedModel slice_model(std::string_view text);

}  // namespace mpk
