// map: output = a formula of named inputs. The other ops here are formulas with names of their own,
// and some of them can become the last act of a linear.
#include "compiler/graph/fields.h"
#include "compiler/lower/linear.h"
#include "compiler/ops/mapped.h"
#include "runtime/io/fail.h"

namespace mpk::ops::in_map {
namespace {

using Values = std::vector<Value>;

Mapped written(const Layer& layer, const Values& values) {
  Mapped mapped =
      map_formula(layer.words.at("formula"), named_operands(layer), layer.constants, values);
  if (dtype_in(layer, "dtype", kAbsent) == DType::i32) mapped.round_to_integers();
  return mapped;
}

void expect_like(const Layer& layer, const Values& values, const char* field, const char* first) {
  const Value& like = values[layer[first]];
  expect_shape(layer, values, field, like.shape, fmt::format("{} {}", first, quote(like.name)));
}

Mapped multiplied(const Layer& layer, const Values& values) {
  const Value& input = values[layer["input"]];
  const bool is_row = values[layer["other"]].shape.size() == 1;
  expect_shape(layer, values, "other", is_row ? Shape{columns_of(input)} : input.shape,
               "input " + quote(input.name));
  return map_formula("input * other", named_operands(layer), {}, values);
}

Mapped scaled(const Layer& layer, const Values& values) {
  return map_formula("input * factor", named_operands(layer), {{"factor", layer.number("factor")}},
                     values);
}

Mapped summed(const Layer& layer, const Values& values) {
  expect_like(layer, values, "residual", "input");
  Mapped mapped = map_formula("input + residual", named_operands(layer), {}, values);
  for (View& view : mapped.mapping.views) view.added = view.value == layer["residual"];
  return mapped;
}

/// Makes the addition the last act of the linear that produces `term`, if that has room for it.
bool add_to_linear(const Layer& layer, Lowering& lowering, ValueId term, ValueId other) {
  const auto* producer = lowering.absorbable<LinearWork>(term);
  if (producer == nullptr || producer->residual != kNoValue) return false;
  LinearWork work = *producer;
  work.residual = other;
  lowering.emit(layer, work);
  return true;
}

void lower_sum(const Layer& layer, Lowering& lowering) {
  if (!add_to_linear(layer, lowering, layer["input"], layer["residual"]) &&
      !add_to_linear(layer, lowering, layer["residual"], layer["input"]))
    lower_mapped<summed>(layer, lowering);
}

const char* gate_formula(const Layer& layer) {
  if (layer.op->name == "silu_mul") return "silu(gate) * up";
  const auto word = layer.words.find("approximate");
  if (word == layer.words.end() || word->second == "none") return "gelu(gate) * up";
  if (word->second == "tanh") return "gelu_tanh(gate) * up";
  fail(R"("approximate" must be "none" or "tanh", but it is {})", quote(word->second));
}

Mapped gated(const Layer& layer, const Values& values) {
  const char* text = gate_formula(layer);
  const ValueId both = layer["input"];
  if (layer.tensors.size() != (both != kNoValue ? 1 : 2))
    fail(R"(it takes either "gate" and "up", or one "input" that holds both)");
  if (both == kNoValue) {
    expect_like(layer, values, "up", "gate");
    return map_formula(text, named_operands(layer), {}, values);
  }
  Shape half = values[both].shape;
  if (half.back() % 2 != 0) {
    fail("input {} has {} columns, which do not make two halves", quote(values[both].name),
         half.back());
  }
  const Shape strides = strides_of(half);
  half.back() /= 2;
  return map_formula(
      text, {{"gate", both, half, strides}, {"up", both, half, strides, half.back()}}, {}, values);
}

void lower_silu(const Layer& layer, Lowering& lowering) {
  const std::optional<LinearWork> work = layer["input"] != kNoValue
                                             ? halves_as_gated(layer["input"], lowering)
                                             : as_gated(layer["gate"], layer["up"], lowering);
  if (work) {
    lowering.emit(layer, *work);
  } else {
    lower_mapped<gated>(layer, lowering);
  }
}

std::vector<Field> gated_fields() {
  return {{"input", Field::activation, true},
          {"gate", Field::activation, true},
          {"up", Field::activation, true}};
}

}  // namespace

Op map() {
  return mapped_op<written>("map", {{"inputs", Field::operands, false, kAnyType},
                                    {"formula", Field::formula},
                                    {"dtype", Field::word, true}});
}

Op mul() {
  return mapped_op<multiplied>("mul", {{"input", Field::activation}, {"other", Field::activation}});
}

Op scale() {
  return mapped_op<scaled>("scale", {{"input", Field::activation}, {"factor", Field::real}});
}

Op residual() {
  return mapped_op<summed>(
      "residual", {{"input", Field::activation}, {"residual", Field::activation}}, lower_sum);
}

Op silu_mul() { return mapped_op<gated>("silu_mul", gated_fields(), lower_silu); }

Op gelu_mul() {
  Op op = mapped_op<gated>("gelu_mul", gated_fields());
  op.fields.push_back({"approximate", Field::word, true});
  return op;
}

}  // namespace mpk::ops::in_map
