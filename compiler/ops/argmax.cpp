// output = the index of the first largest value of each row
#include "compiler/lower/choose.h"
#include "compiler/ops/formulas.h"

namespace mpk::ops::in_argmax {
namespace {

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const std::span<const double> values = operands.doubles(layer["input"]);
  const size_t width = columns_of(graph.values[layer["input"]]);
  Doubles ids;
  for (size_t row = 0; row < values.size(); row += width)
    ids.push_back(index_of_largest(values.subspan(row, width)));
  return ids;
}

void lower(const Layer& layer, Lowering& lowering) {
  ChooseWork work;
  work.logits = layer["input"];
  lowering.emit(layer, work);
}

}  // namespace

Op argmax() { return {"argmax", {{"input", Field::activation}}, one_id_per_row, reference, lower}; }

}  // namespace mpk::ops::in_argmax
