// The graph's meaning: its ops in float64, with no rounding between them.
#pragma once

#include "compiler/check/data.h"
#include "compiler/ops/op.h"

namespace mpk {

/// Whether a small error in a layer's operands can change such a result by a whole step.
constexpr bool is_discrete(DType type) { return type == DType::i32 || is_narrow(type); }

/// Of a narrow tensor, the values of its codes alone.
Doubles to_doubles(const HostTensor& tensor);

using ValueMap = std::map<ValueId, Doubles>;

/// The tensors that a run computed.
using Observed = std::map<ValueId, HostTensor>;

/// Which layers read what was observed of their operands, in place of the reference's own values.
enum class Start {
  /// Only those whose output is discrete, since a choice among near ties turns on rounding.
  inputs,
  own_operands,  ///< All of them.
};

struct Evaluation {
  ValueMap values;  ///< Without their scales.
  /// Whether starting from the inputs would give other values.
  bool read_observed = false;
};

/// Evaluates parts of a graph, each in a time that does not depend on the rest. Its arguments
/// outlive it.
class Reference {
 public:
  Reference(const Graph& graph, const DataSource& data, const Observed& observed);

  /// With a seed, each float operand that it starts from moves up or down by the most that rounding
  /// to bf16 could move it. Matrices of weights and caches stay as they are.
  [[nodiscard]] Evaluation evaluate(const std::vector<ValueId>& wanted, Start start,
                                    std::optional<u64> jitter_seed = std::nullopt) const;

 private:
  const Graph& graph_;
  const DataSource& data_;
  const Observed& observed_;
  std::vector<const Layer*> producers_;  ///< By value.
};

/// The `wanted` values, from the graph's inputs alone.
ValueMap evaluate(const Graph& graph, const DataSource& data, const std::vector<ValueId>& wanted);

}  // namespace mpk
