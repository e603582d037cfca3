#include "compiler/graph/axes.h"

#include <algorithm>
#include <set>

#include "compiler/ops/op.h"
#include "runtime/io/fail.h"
#include "tasks/common/descriptor.h"

namespace mpk {
namespace {

/// The sizes that count rows: all those of an i32 tensor, and else all but the last.
size_t row_sizes(const Value& value) {
  return value.shape.size() - (value.dtype == DType::i32 ? 0 : 1);
}

}  // namespace

std::vector<std::string> axis_names(const Json& root) {
  std::vector<std::string> names{"batch"};
  if (!root.contains("axes")) return names;
  for (const Json& entry : as_list(root["axes"], "\"axes\"")) {
    const std::string& name = as_name(entry, "an axis");
    if (std::ranges::count(names, name) > 0) fail("{} is an axis already", quote(name));
    names.push_back(name);
    if (names.size() > kMaxAxes)
      fail("the graph has more than the limit of {} axes, the batch included", kMaxAxes);
  }
  return names;
}

void choose_axes(const std::vector<std::string>& names, const Dims& dims, Graph& graph) {
  std::set<i64> sizes;
  for (const ValueId id : graph.inputs) {
    if (row_sizes(graph.values[id]) > 0) sizes.insert(graph.values[id].shape.front());
  }
  if (graph.dims.contains("batch")) sizes = {dims.size("batch", "the batch")};
  graph.axes = {sizes.size() == 1 ? static_cast<int>(*sizes.begin()) : 1};
  for (size_t i = 1; i < names.size(); ++i)
    graph.axes.push_back(static_cast<int>(dims.size(names[i], "an axis")));

  const auto names_batch = [](const Value& value) {
    return std::ranges::any_of(value.axes, [](const auto& size) { return size.second == 0; });
  };
  if (std::ranges::any_of(graph.values, names_batch)) return;
  for (const ValueId id : graph.inputs) {
    if (graph.values[id].shape.front() == graph.batch()) graph.values[id].axes.emplace(0, 0);
  }
}

void inherit_axes(const Layer& layer, ValueId result, Graph& graph) {
  Value& value = graph.values[result];
  for (const Field& field : layer.op->fields) {
    if ((field.kind != Field::activation && field.kind != Field::input) ||
        layer[field.name] == kNoValue)
      continue;
    const Value& operand = graph.values[layer[field.name]];
    for (const auto& [size, axis] : operand.axes) {
      if (size >= std::min(row_sizes(operand), row_sizes(value)) ||
          value.shape[size] != operand.shape[size])
        continue;
      if (value.axes.emplace(size, axis).first->second != axis)
        fail("{} {} has another axis than the layer's other operands", field.name,
             quote(operand.name));
    }
  }
}

}  // namespace mpk
