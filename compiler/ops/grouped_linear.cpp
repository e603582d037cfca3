// output[row] = input[row] x weight[the row's group]^T x scale [+ bias[that group]] [+ residual]
#include <bit>
#include <cmath>

#include "compiler/lower/experts.h"
#include "compiler/lower/linear.h"
#include "compiler/ops/formulas.h"
#include "runtime/io/fail.h"
#include "tasks/gemm/grouped/params.h"

namespace mpk::ops::in_grouped_linear {
namespace {

constexpr int kUntouched = -2;

/// Of the output, but for its columns.
Shape rows_shape(const Layer& layer, const Graph& graph, i64 groups) {
  const Value& input = graph.values[layer["input"]];
  Shape rows(input.shape.begin(), input.shape.end() - 1);
  const std::string weight = "the matrices of weight " + quote(graph.values[layer["weight"]].name);
  expect_shape(layer, graph, "offsets", {groups}, weight);
  expect_shape(layer, graph, "counts", {groups}, weight);
  if (layer["counts"] != kNoValue && (rows.size() != 2 || rows[0] != groups)) {
    fail("input {} is {}, but with counts it must be [{}, rows, columns]", quote(input.name),
         to_string(input.shape), groups);
  }
  if (layer["labels"] == kNoValue) return rows;
  const Value& labels = graph.values[layer["labels"]];
  if (labels.shape != rows && Shape(labels.shape.begin(), labels.shape.end() - 1) != rows) {
    fail(
        "labels {} is {}, but input {} is {}, and needs one label, or a list of them, for each row",
        quote(labels.name), to_string(labels.shape), quote(input.name), to_string(input.shape));
  }
  return labels.shape;
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& weight = graph.values[layer["weight"]];
  if (layer.tensors.count("labels") + layer.tensors.count("offsets") +
          layer.tensors.count("counts") !=
      1)
    fail(R"(it takes one of "labels", "offsets" and "counts")");
  if (weight.shape.size() != 3 || columns_of(weight) != columns_of(input)) {
    fail("weight {} is {}, but input {} has {} columns, so it must be [groups, out, {}]",
         quote(weight.name), to_string(weight.shape), quote(input.name), columns_of(input),
         columns_of(input));
  }
  if (weight.shape[0] > dispatch::kMaxGroups)
    fail("weight {} is past the limit of {} groups", quote(weight.name), dispatch::kMaxGroups);
  check_linear_types(graph.values, layer["input"], layer["weight"]);
  TensorInfo output{{}, product_type(input, weight), rows_shape(layer, graph, weight.shape[0])};
  output.shape.push_back(weight.shape[1]);
  expect_shape(layer, graph, "bias", {weight.shape[0], weight.shape[1]},
               "weight " + quote(weight.name));
  expect_shape(layer, graph, "residual", output.shape, "the product");
  return output;
}

void annotate(const Layer& layer, Graph& graph) {
  const i64 groups = graph.values[layer["weight"]].shape[0];
  const i64 rows = rows_of(graph.values[layer.output]);
  if (layer["labels"] != kNoValue) graph.values[layer["labels"]].limit_to(groups);
  if (layer["counts"] != kNoValue) graph.values[layer["counts"]].limit_to(rows / groups + 1);
  if (layer["offsets"] == kNoValue) return;
  graph.values[layer["offsets"]].limit_to(rows + 1);
  graph.values[layer["offsets"]].ascending = true;
}

/// The group of each row of the output.
Doubles groups_of(const Layer& layer, i64 rows, Operands& operands) {
  if (layer["labels"] != kNoValue) return operands.doubles(layer["labels"]);
  const bool masked = layer["counts"] != kNoValue;
  const Doubles& given = operands.doubles(layer[masked ? "counts" : "offsets"]);
  Doubles groups(rows, masked ? kUntouched : grouped::kPadding);
  for (i64 group = 0, row = 0; group < std::ssize(given); ++group) {
    if (masked) row = rows / std::ssize(given) * group;
    const i64 end = lesser(rows, static_cast<i64>(given[group]) + (masked ? row : 0));
    while (row < end) groups[row++] = static_cast<double>(group);
  }
  return groups;
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Doubles& input = operands.doubles(layer["input"]);
  const ScaledTensor weight = operands.scaled(layer["weight"]);
  const Value& result = graph.values[layer.output];
  const i64 rows = rows_of(result);
  const i64 width = columns_of(result);
  const i64 depth = columns_of(weight.info());
  const i64 share = rows * depth / std::ssize(input);
  std::map<int, std::vector<i64>> members;
  for (i64 row = 0; const double group : groups_of(layer, rows, operands))
    members[static_cast<int>(group)].push_back(row++);
  Doubles output = residual_or_zeros(layer, graph, operands);
  for (const auto& [group, own] : members) {
    Doubles inputs;
    for (const i64 row : own)
      inputs.insert(inputs.end(), &input[row / share * depth], &input[row / share * depth] + depth);
    Doubles products(own.size() * width,
                     group == kUntouched ? std::bit_cast<double>(kUntouchedBits) : 0);
    const bool exists = group >= 0 && group < weight.info().shape[0];
    if (exists) add_product(inputs, weight, group, products);
    const double* bias = exists && layer["bias"] != kNoValue
                             ? &operands.doubles(layer["bias"])[group * width]
                             : nullptr;
    for (size_t i = 0; i < products.size(); ++i) {
      output[own[i / width] * width + i % width] +=
          products[i] * layer.number("scale", 1) + (bias == nullptr ? 0 : bias[i % width]);
    }
  }
  return output;
}

void lower(const Layer& layer, Lowering& lowering) {
  LinearWork work = LinearWork::of(layer, lowering);
  work.scale = static_cast<float>(layer.number("scale", 1));
  const auto groups = static_cast<int>(lowering.value(layer["weight"]).shape[0]);
  work.most_group_rows = static_cast<int>(rows_of(lowering.value(layer.output)));
  if (layer["counts"] != kNoValue) {
    work.form = grouped::kMasked;
    work.groups = layer["counts"];
    work.most_group_rows /= groups;
  } else if (layer["offsets"] != kNoValue) {
    work.form = grouped::kOffsets;
    work.groups = layer["offsets"];
  } else if (const RouteWork* route = route_behind(lowering, layer["labels"], groups, 1);
             route != nullptr && !lowering.wide()) {
    work.form = grouped::kRouted;
    work.groups = route->logits;
    work.most_group_rows = 1;
  } else {
    work.form = grouped::kScheduled;
    work.groups = schedule_for(lowering, layer["labels"], groups, layer.label);
    // A token's labels differ from each other, as a rule.
    const Shape& labels = lowering.value(layer["labels"]).shape;
    if (labels.size() > 1) work.most_group_rows /= static_cast<int>(labels.back());
  }
  lowering.emit(layer, work);
}

}  // namespace

Op grouped_linear() {
  return {"grouped_linear",
          {{"input", Field::activation, false, kFloatOrNarrow},
           {"weight", Field::weight, false, kFloatOrNarrow},
           {"labels", Field::activation, true, DType::i32},
           {"offsets", Field::input, true, DType::i32},
           {"counts", Field::input, true, DType::i32},
           {"scale", Field::real, true},
           {"bias", Field::weight, true},
           {"residual", Field::activation, true}},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_grouped_linear
