#include "compiler/ops/op.h"

#include <algorithm>

#include "compiler/graph/fields.h"
#include "compiler/ops/custom.h"
#include "runtime/io/fail.h"

namespace mpk {

// The registry: each op and its file. A file has a namespace, since all are compiled together.
// clang-format off
#define MPK_OPS(X) \
  X(advance, advance) \
  X(argmax, argmax) \
  X(attend, attend) \
  X(attention, attention) \
  X(batched_linear, batched_linear) \
  X(cast, cast) \
  X(combine, combine) \
  X(concat, arrange) \
  X(conv1d, small_products) \
  X(delay, delay) \
  X(delta_net, delta_net) \
  X(dequantize, cast) \
  X(embedding, embedding) \
  X(gather, views) \
  X(gelu_mul, map) \
  X(grouped_linear, grouped_linear) \
  X(head_norm, head_norm) \
  X(k_grouped_linear, k_grouped_linear) \
  X(layernorm, norms) \
  X(linear, linear) \
  X(logprobs, logprobs) \
  X(lookup, lookup) \
  X(map, map) \
  X(matmul, small_products) \
  X(mqa_logits, mqa_logits) \
  X(mul, map) \
  X(pad, arrange) \
  X(prenorm_linear, prenorm_linear) \
  X(quantize, cast) \
  X(reshape, views) \
  X(residual, map) \
  X(rmsnorm, norms) \
  X(rope, rope) \
  X(route, route) \
  X(sample, sample) \
  X(scale, map) \
  X(scatter, views) \
  X(shift, arrange) \
  X(silu_mul, map) \
  X(slice, views) \
  X(split, views) \
  X(store, copy) \
  X(take_rows, copy) \
  X(transpose, views) \
  X(view, views) \
  /* In alphabetical order. */
// clang-format on

namespace ops {
#define MPK_DECLARE(name, file) \
  namespace in_##file {         \
    Op name();                  \
  }
MPK_OPS(MPK_DECLARE)
}  // namespace ops

namespace {

const std::vector<Op>& all_ops() {
#define MPK_MAKE(name, file) ops::in_##file::name(),
  static const std::vector<Op> kOps{MPK_OPS(MPK_MAKE)};
  return kOps;
}

}  // namespace

const Op& find_op(std::string name, const Graph& graph) {
  const std::string written = name;
  std::ranges::replace(name, '-', '_');
  std::vector<std::string_view> known;
  for (const auto& op : graph.custom_ops) {
    if (op->name == name) return *op;
    known.push_back(op->name);
  }
  for (const Op& op : all_ops()) {
    if (op.name == name) return op;
    known.push_back(op.name);
  }
  fail_unknown("op", written, known);
}

std::vector<std::string_view> keys_of_fields(const std::vector<Field>& fields) {
  std::vector<std::string_view> keys(fields.size());
  std::ranges::transform(fields, keys.begin(), &Field::name);
  return keys;
}

std::vector<std::string_view> layer_keys(const Op& op) {
  std::vector<std::string_view> keys = keys_of_fields(op.fields);
  keys.insert(keys.end(), {"op", "output", "dtype", "if", "unless"});
  return keys;
}

std::vector<std::string_view> all_layer_keys() {
  std::vector<std::string_view> keys{"repeat", "layers"};
  for (const Op& op : all_ops()) std::ranges::copy(layer_keys(op), std::back_inserter(keys));
  return keys;
}

DType dtype_in(const Layer& layer, std::string_view field, DType otherwise) {
  return layer.words.contains(field) ? as_dtype(layer.words.at(field)) : otherwise;
}

void expect_shape(const Layer& layer, const std::vector<Value>& values, std::string_view field,
                  const Shape& shape, std::string_view because) {
  if (layer[field] == kNoValue) return;
  const Value& value = values[layer[field]];
  if (value.shape == shape) return;
  fail("{} {} is {}, but must be {} to match {}", field, quote(value.name), to_string(value.shape),
       to_string(shape), because);
}

void expect_whole(const Value& value) {
  if (value.kind != Value::computed || value.axis() == kNoAxis || value.shape.front() == 1) return;
  fail(
      R"(it reads all of {}, whose first size a run may cut short; name the dim "batch" in the shapes of only the inputs that have it)",
      quote(value.name));
}

}  // namespace mpk
