// Family files, and the blocks that they share. docs/families.md describes the format.
#pragma once

#include <filesystem>
#include <vector>

#include "runtime/io/json.h"

namespace mpk {

/// A family file with its blocks expanded. Each member is the file's key of that name.
struct Family {
  std::string name;
  std::string config_section;
  std::string mtp;                              ///< The name of a drafter, or empty.
  Json architectures;                           ///< From a class's name to its model type.
  Json defaults, dims, refuse, weights, state;  ///< Objects.
  Json shape_keys, tensors, layers;             ///< Lists.
  Json absorb;                                  ///< A list in a drafter, and else null.
};

/// The families in graphs/families/.
const std::vector<Family>& shipped_families();

Family read_family(const std::filesystem::path& file);

/// The one of `families` that a config.json is of.
const Family& find_family(const std::vector<Family>& families, const Json& config);

/// The family in graphs/drafters/ that a config.json is of.
const Family& find_drafter(const Json& config);
const Family& drafter_named(const std::string& name);

/// In the form that LoadSettings reads.
Json load_settings(const Family& family, const Json& tensors, const Json& shared);

}  // namespace mpk
