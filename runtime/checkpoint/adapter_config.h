// adapter_config.json, as PEFT writes it for a LoRA adapter.
#pragma once

#include <filesystem>
#include <regex>
#include <string>
#include <vector>

#include "runtime/io/json.h"

namespace mpk {

/// A module is named as in PyTorch: a tensor's name without its last part.
class AdapterConfig {
 public:
  /// Throws for an option that mpk does not apply.
  explicit AdapterConfig(const std::filesystem::path& file);

  /// Whether the module has a pair of low-rank matrices.
  [[nodiscard]] bool targets(const std::string& module) const;
  /// Whether the adapter has its own copy of the module, which then is tied to no other.
  [[nodiscard]] bool copies(const std::string& module) const;
  [[nodiscard]] double rank(const std::string& module) const;
  /// The factor of the pair's product.
  [[nodiscard]] double scaling(const std::string& module) const;
  [[nodiscard]] bool uses_dora() const;

 private:
  /// The first pattern that matches a module gives its value.
  using Patterns = std::vector<std::pair<std::regex, double>>;

  Json config_;
  Patterns ranks_, alphas_;
};

}  // namespace mpk
