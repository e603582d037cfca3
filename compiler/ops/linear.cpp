// output = input x weight^T [+ bias] [+ residual]
#include <array>

#include "compiler/ops/op.h"
#include "compiler/work/linear.h"
#include "compiler/work/norm.h"
#include "compiler/work/pointwise.h"
#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "tasks/common/numbers.h"

namespace mpk::ops {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& weight = graph.values[layer["weight"]];
  if (weight.shape.size() != 2 || columns_of(weight) != columns_of(input)) {
    fail("weight {} is {}, but input {} has {} columns, so it must be [out, {}]",
         quote(weight.name), to_string(weight.shape), quote(input.name), columns_of(input),
         columns_of(input));
  }
  if (weight.dtype == DType::f32) {
    fail("weight {} is f32, but a matrix must be bf16 or f16", quote(weight.name));
  }
  if (input.dtype != weight.dtype && input.dtype != DType::f32) {
    fail("weight {} is {}, but input {} is {}", quote(weight.name), to_string(weight.dtype),
         quote(input.name), to_string(input.dtype));
  }
  TensorInfo output{{}, weight.dtype, input.shape};
  output.shape.back() = weight.shape.front();
  expect_shape(layer, graph, "bias", {columns_of(output)}, "weight " + quote(weight.name));
  expect_shape(layer, graph, "residual", output.shape, "the product");
  return output;
}

constexpr i64 kPanelColumns = 16;
constexpr i64 kPanelDepth = 128;

/// Adds to output columns [first, first + 16). A transposed panel of weights stays in cache, and
/// vectorises across columns.
void add_columns(const Doubles& input, const HostTensor& weight, i64 first, Doubles& output) {
  const i64 width = weight.info.shape[0];
  const i64 depth = weight.info.shape[1];
  const i64 columns = std::min(kPanelColumns, width - first);
  std::array<std::array<double, kPanelColumns>, kPanelDepth> panel{};
  for (i64 k0 = 0; k0 < depth; k0 += kPanelDepth) {
    const i64 length = std::min(kPanelDepth, depth - k0);
    for (i64 c = 0; c < columns; ++c) {
      for (i64 k = 0; k < length; ++k) {
        panel[k][c] =
            get_element(weight.info.dtype, weight.data.get(), (first + c) * depth + k0 + k);
      }
    }
    for (i64 row = 0; row * depth < std::ssize(input); ++row) {
      std::array<double, kPanelColumns> sums{};
      for (i64 k = 0; k < length; ++k) {
        const double x = input[row * depth + k0 + k];
        for (i64 c = 0; c < kPanelColumns; ++c) sums[c] += x * panel[k][c];
      }
      for (i64 c = 0; c < columns; ++c) output[row * width + first + c] += sums[c];
    }
  }
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Doubles& input = operands.doubles(layer["input"]);
  const HostTensor weight = operands.stored(layer["weight"]);
  Doubles output(graph.values[layer.output].elements());
  parallel_for(weight.info.shape[0], 4 * kPanelColumns, [&](i64 begin, i64 end) {
    for (i64 first = begin; first < end; first += kPanelColumns) {
      add_columns(input, weight, first, output);
    }
  });
  for (const ValueId term : {layer["bias"], layer["residual"]}) {
    if (term == kNoValue) continue;
    const Doubles& values = operands.doubles(term);
    for (size_t i = 0; i < output.size(); ++i) output[i] += values[i % values.size()];
  }
  return output;
}

void lower(const Layer& layer, Lowering& lowering) {
  const DType type = lowering.value(layer["weight"]).dtype;
  const auto has_type = [&](ValueId value) { return lowering.value(value).dtype == type; };
  LinearWork work;
  work.input = layer["input"];
  work.main = {layer["weight"], layer["bias"], 0};
  work.residual = layer["residual"];
  // The norm's scale is applied after the product, so it costs no hand-off, even where other
  // layers need the normalised values too.
  const auto* norm = lowering.producer<NormWork>(work.input);
  if (norm != nullptr && has_type(norm->input) && has_type(norm->gain)) {
    work.label = norm->label;
    work.input = norm->input;
    work.gain = norm->gain;
    work.epsilon = norm->epsilon;
  } else if (!has_type(work.input)) {
    work.input = convert(lowering, work.input, type, "the input of " + layer.label);
  }
  lowering.emit(layer, work);
}

}  // namespace

Op linear() {
  return {"linear",
          {{"input", Field::activation},
           {"weight", Field::weight},
           {"bias", Field::weight, true},
           {"residual", Field::activation, true}},
          infer,
          reference,
          lower};
}

}  // namespace mpk::ops
