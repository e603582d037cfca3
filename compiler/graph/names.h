// The tensors that a graph declares, and what each name means as its layers are read.
#pragma once

#include <set>

#include "compiler/graph/dims.h"
#include "compiler/graph/graph.h"

namespace mpk {

class Names {
 public:
  /// `dtype` is that of a tensor which gives none. `axes` names the dims that are axes.
  Names(Graph& graph, const Dims& dims, DType dtype, const std::vector<std::string>& axes)
      : graph_(graph), dims_(dims), dtype_(dtype), axes_(axes) {}

  /// Reads the graph's "inputs", "weights" or "state".
  void declare(const Json& tensors, Value::Kind kind);
  /// Gives the declared tensors their scales and row starts, once all are read.
  void link_declared();
  /// Adds a value to the graph, as the latest of its name.
  ValueId define(Value value);
  /// Adds the next version of a state.
  ValueId update(ValueId state);

  /// A tensor declared with {i} comes into being when it is first read.
  ValueId look_up(const std::string& written);
  /// Whether the name is of a tensor that its "if" or "unless" left out, and of no other.
  [[nodiscard]] bool is_left_out(const std::string& written) const;
  /// The name with the repeat's index in place of {i}.
  [[nodiscard]] std::string expand(const std::string& name) const;

 private:
  /// Gives a declared tensor the scales that it names. `index` stands for {i} in those names.
  void link_scales(ValueId id, const Json& json, const std::string& index);
  void link_row_starts(ValueId id, const Json& name);
  ValueId find_scale(Value::Kind kind, const std::string& written, const std::string& index);
  [[nodiscard]] Value read_tensor(const std::string& name, const Json& json,
                                  Value::Kind kind) const;

  Graph& graph_;
  const Dims& dims_;
  DType dtype_;
  const std::vector<std::string>& axes_;
  std::map<std::string, ValueId> latest_;
  std::map<std::string, Value> patterns_;  ///< Tensors whose names have {i}.
  std::map<std::string, const Json*> declarations_;
  std::map<std::string, ValueId> declared_;  ///< Before any layer assigns the name.
  std::set<std::string> left_out_;
};

}  // namespace mpk
