// What a model's plan keeps of its family, to load a checkpoint without the compiler.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/io/json.h"
#include "tasks/common/base.h"

namespace mpk {

/// An entry of a family's "tensors". docs/families.md describes the kinds.
struct TensorRule {
  enum Kind { ignore, rename, tie, stack, split, id_offsets, transpose };

  /// What each * and # of a pattern stands for in one name.
  struct Match {
    std::vector<std::string> texts;
    int number = 0;

    [[nodiscard]] std::string fill(std::string_view pattern) const;
  };

  explicit TensorRule(const Json& json);
  [[nodiscard]] std::optional<Match> match(std::string_view name) const;

  Kind kind = ignore;
  std::string from;
  std::vector<std::string> to;
  std::vector<i64> rows;    ///< Of a split: the rows that each part takes in turn.
  bool by_columns = false;  ///< A split deals out columns instead.
};

struct LoadSettings {
  /// Reads a plan's `settings`.
  explicit LoadSettings(std::string_view text);

  /// The family's name for a stored tensor. None if it is ignored, or lies outside the decoder.
  [[nodiscard]] std::optional<std::string> name_of(std::string stored) const;

  [[nodiscard]] bool has_rule(TensorRule::Kind kind, std::string_view name) const;

  std::string config_section;
  Json defaults;
  Json shared;  ///< The config's keys that change the results but not the tensors' shapes.
  std::vector<std::string> modules;  ///< Each of the decoder's tensors is in one of these.
  std::vector<TensorRule> rules;
  bool takes_adapter = true;  ///< One beside an MTP head's weights is for the model.
};

/// A config with the keys of its `section`, if there is one, at the top, and defaults for the rest.
Json effective_config(const Json& config, const std::string& section, const Json& defaults);

/// As Python reads a config's value: null, false, 0 and whatever is empty are false.
bool is_true(const Json& value);

}  // namespace mpk
