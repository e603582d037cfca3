#include "compiler/graph/dot.h"

#include <fmt/core.h>

#include "compiler/ops/op.h"

namespace mpk {
namespace {

/// Graphviz gives meaning to quotes, backslashes and entities inside a label.
std::string escape(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    if (letter == '&') escaped += "amp;";
  }
  return escaped;
}

}  // namespace

std::string to_dot(const Graph& graph) {
  std::string dot = fmt::format("digraph {{\n  label=\"{}\";\n", escape(graph.name));
  const auto add_node = [&](ValueId id, std::string_view kind, std::string_view shape) {
    const Value& value = graph.values[id];
    dot += fmt::format("  v{} [shape={}, label=\"{}\\n{}\\n{}\"];\n", id, shape, kind,
                       escape(value.name), type_and_shape(value));
  };
  for (const ValueId id : graph.inputs) add_node(id, "input", "ellipse");
  for (const ValueId id : graph.weights) add_node(id, "weight", "plaintext");
  for (const ValueId id : graph.states) add_node(id, "state", "cylinder");
  for (const Layer& layer : graph.layers) {
    add_node(layer.output, layer.op->name, "box");
    for (const auto& [field, id] : layer.tensors) {
      dot += fmt::format("  v{} -> v{} [label=\"{}\"];\n", id, layer.output, escape(field));
    }
    for (const auto& [field, id] : layer.updates) {
      if (id == layer.output || !graph.values[id].is_read) continue;
      add_node(id, "state", "cylinder");
      dot += fmt::format("  v{} -> v{} [style=dashed];\n", layer.output, id);
    }
    for (const auto& [field, id] : layer.results) {
      add_node(id, field, "box");
      dot += fmt::format("  v{} -> v{} [style=dashed];\n", layer.output, id);
    }
  }
  for (const ValueId id : graph.outputs) dot += fmt::format("  v{} [peripheries=2];\n", id);
  return dot + "}\n";
}

}  // namespace mpk
