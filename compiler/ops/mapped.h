// An op that is a mapping gives only that. Its shape, its axis, its reference and its lowering
// follow from it.
#pragma once

#include "compiler/lower/formula.h"
#include "compiler/ops/op.h"

namespace mpk {

struct Mapped {
  Mapping mapping;
  TensorInfo result;

  void round_to_integers();
};

/// Checks a layer's operands, and says what it computes.
using Describe = Mapped (*)(const Layer&, const std::vector<Value>& values);

/// A tensor, or part of one, under the name that a formula has for it.
struct NamedOperand {
  std::string name;
  ValueId value;
  Shape shape, strides;  ///< If these are empty, it is the whole tensor.
  i64 offset = 0;
};

/// Each of a layer's tensors, under its field's name.
std::vector<NamedOperand> named_operands(const Layer& layer);

using Constants = std::map<std::string, double, std::less<>>;

/// A formula over operands that broadcast together. The result has the type of the largest that
/// is a float: of equal ones, the first in the text.
Mapped map_formula(std::string_view text, std::vector<NamedOperand> operands,
                   const Constants& constants, const std::vector<Value>& values);

/// Throws if the mapping is past a program's limits.
TensorInfo checked_result(const Mapped& mapped, const std::vector<Value>& values);
/// Gives the result the axis of its operands, and bounds the random integers that index them.
void annotate_mapping(const Mapping& mapping, ValueId result, Graph& graph);
/// Gives the result the axis of a tensor that it reads through a view over these rows and columns.
/// Throws if the view needs rows that a run may leave out.
void take_axis(const View& view, i64 rows, i64 columns, ValueId result, Graph& graph);
/// Which size of the tensor the layer's "axis" names. A negative one counts from the end.
size_t axis_in(const Layer& layer, const Value& tensor, int otherwise);
Doubles evaluate_mapping(const Mapping& mapping, const Graph& graph, Operands& operands);

template <Describe What>
void lower_mapped(const Layer& layer, Lowering& lowering) {
  emit_mapping(layer, What(layer, lowering.values()).mapping, lowering);
}

template <Describe What>
Op mapped_op(std::string_view name, const std::vector<Field>& fields,
             void (*lower)(const Layer&, Lowering&) = lower_mapped<What>) {
  return {.name = name,
          .fields = fields,
          .infer =
              [](const Layer& layer, const Graph& graph) {
                return checked_result(What(layer, graph.values), graph.values);
              },
          .reference =
              [](const Layer& layer, const Graph& graph, Operands& operands) {
                return evaluate_mapping(What(layer, graph.values).mapping, graph, operands);
              },
          .lower = lower,
          .annotate =
              [](const Layer& layer, Graph& graph) {
                annotate_mapping(What(layer, graph.values).mapping, layer.output, graph);
              }};
}

}  // namespace mpk
