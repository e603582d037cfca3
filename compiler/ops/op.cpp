#include "compiler/ops/op.h"

#include <algorithm>

#include "compiler/graph/fields.h"
#include "runtime/io/fail.h"

namespace mpk {

// The registry: one name for each file of this folder.
#define MPK_OPS(X) X(linear) X(residual) X(rmsnorm) X(silu_mul)

namespace ops {
#define MPK_DECLARE(name) Op name();
MPK_OPS(MPK_DECLARE)
}  // namespace ops

namespace {

const std::vector<Op>& all_ops() {
#define MPK_MAKE(name) ops::name(),
  static const std::vector<Op> kOps{MPK_OPS(MPK_MAKE)};
  return kOps;
}

}  // namespace

const Op& find_op(std::string name) {
  const std::string written = name;
  std::ranges::replace(name, '-', '_');
  std::vector<std::string_view> known;
  for (const Op& op : all_ops()) {
    if (op.name == name) return op;
    known.push_back(op.name);
  }
  fail_unknown("op", written, known);
}

std::vector<std::string_view> layer_keys(const Op& op) {
  std::vector<std::string_view> keys{"op", "output", "dtype"};
  for (const Field& field : op.fields) keys.push_back(field.name);
  return keys;
}

std::vector<std::string_view> all_layer_keys() {
  std::vector<std::string_view> keys{"repeat", "layers"};
  for (const Op& op : all_ops()) std::ranges::copy(layer_keys(op), std::back_inserter(keys));
  return keys;
}

void expect_shape(const Layer& layer, const Graph& graph, std::string_view field,
                  const Shape& shape, std::string_view because) {
  if (layer[field] == kNoValue) return;
  const Value& value = graph.values[layer[field]];
  if (value.shape == shape) return;
  fail("{} {} is {}, but must be {} to match {}", field, quote(value.name), to_string(value.shape),
       to_string(shape), because);
}

}  // namespace mpk
