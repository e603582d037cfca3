// What libFuzzer can be aimed at. Any input may end in an InputError, and in nothing worse.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "compiler/graph/graph.h"
#include "mpk/compiler.h"
#include "runtime/io/json.h"

namespace mpk::test {

struct FuzzTarget {
  std::string_view name;
  void (*read)(std::string_view);
  /// Writes the first inputs into a folder.
  void (*seed)(const std::filesystem::path&);
  /// Where a binary file has its JSON, and that text's length.
  size_t (*json_at)(std::string_view) = nullptr;
  size_t length_at = 0;
};

extern const FuzzTarget kGraphTarget, kFamilyTarget, kPlanTarget, kSafetensorsTarget;

/// The graphs that ship with their large sizes cut down, and small cases of the other ops.
std::vector<std::string> seed_graphs();

/// Whether the graph is quick to compile, and no value has more than `elements`.
bool is_small(const Graph& graph, size_t layers, size_t elements);

/// Runs `compile`. A table that the verifier refuses is the compiler's fault, not the input's.
Plan must_verify(const std::function<Plan()>& compile);

/// The eight bytes at this place, or 0 past the end.
u64 number_at(std::string_view bytes, size_t at);

}  // namespace mpk::test
