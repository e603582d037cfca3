// From a checkpoint's folder to its family's graph.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "mpk/compiler.h"
#include "tasks/common/base.h"

namespace mpk {

struct ImportedModel {
  std::string decode;  ///< The family's graph, with the config as its dims.
  std::vector<std::string>
      prefills;      ///< Its layers through the last repeat, for chunks of one sequence.
  std::string head;  ///< The layers after that, for one row.
  int batch;
  std::string settings;  ///< See PlanData.
};

/// The most tokens in a sequence that the model is made for.
i64 context_limit(const std::filesystem::path& folder);

/// The folder needs no weights, unless it is quantised.
ImportedModel import_model(const std::filesystem::path& folder, const CompileOptions& options);

}  // namespace mpk
