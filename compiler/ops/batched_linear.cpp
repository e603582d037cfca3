// output[r, b] = input[r, b] x weight[b]^T, with an optional gap of zeros [+ residual]
// or, with "reduce", output = sum over b of input[b] x weight[b]^T [+ residual]
#include <numeric>

#include "compiler/lower/convert.h"
#include "compiler/lower/matmul.h"
#include "compiler/ops/formulas.h"
#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "tasks/gemm/matmul/params.h"

namespace mpk::ops::in_batched_linear {
namespace {

MatmulWork work_of(const Layer& layer, const Value& weight) {
  MatmulWork work;
  work.input = layer["input"];
  work.weight = layer["weight"];
  work.residual = layer["residual"];
  (layer.number("reduce") != 0 ? work.terms : work.heads) = static_cast<int>(weight.shape[0]);
  work.gap_at = static_cast<int>(layer.number("at"));
  work.gap = static_cast<int>(layer.number("size"));
  return work;
}

void check_terms(const Value& input, const Value& weight) {
  expect_whole(input);
  if (weight.shape[0] * ceil_div(columns_of(weight), matmul::kBlockK) > kMaxSize) {
    fail("its sum is past the limit of {} blocks of {} values", kMaxSize, matmul::kBlockK);
  }
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& weight = graph.values[layer["weight"]];
  if (weight.shape.size() != 3 || !is_half(weight.dtype)) {
    fail("weight {} is {}, but must be bf16 or f16 [matrices, out, in]", quote(weight.name),
         type_and_shape(weight));
  }
  expect_whole(weight);
  const bool reduces = layer.number("reduce") != 0;
  const i64 matrices = weight.shape[0];
  if (input.shape.size() < 3 || columns_of(input) != columns_of(weight) ||
      (reduces ? input.shape[0] : input.shape.end()[-2]) != matrices) {
    fail("input {} is {}, but must be [{}, {}] to match weight {}", quote(input.name),
         to_string(input.shape),
         reduces ? fmt::format("{}, rows", matrices) : fmt::format("rows, {}", matrices),
         columns_of(weight), quote(weight.name));
  }
  const MatmulWork work = work_of(layer, weight);
  if (work.gap_at > weight.shape[1]) {
    fail("its gap is at {}, but weight {} gives only {} columns", work.gap_at, quote(weight.name),
         weight.shape[1]);
  }
  TensorInfo output{{}, input.dtype, input.shape};
  output.shape.back() = weight.shape[1] + work.gap;
  if (reduces) {
    check_terms(input, weight);
    output.dtype = DType::f32;
    output.shape.erase(output.shape.begin());
  }
  expect_shape(layer, graph, "residual", output.shape, "the product");
  return output;
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Shape& shape = graph.values[layer["weight"]].shape;
  const MatmulWork work = work_of(layer, graph.values[layer["weight"]]);
  const Doubles& input = operands.doubles(work.input);
  const Doubles& weight = operands.doubles(work.weight);
  const Value& result = graph.values[layer.output];
  const i64 rows = rows_of(result);
  Doubles output = residual_or_zeros(layer, graph, operands);
  parallel_for(rows, 16, [&](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row) {
      for (i64 i = 0; i < work.terms * shape[1]; ++i) {
        const i64 column = i % shape[1];
        const double* a = &input[(i / shape[1] * rows + row) * shape[2]];
        const double* b = &weight[(row % work.heads * shape[1] + i) * shape[2]];
        output[row * columns_of(result) + column + (column < work.gap_at ? 0 : work.gap)] +=
            std::inner_product(a, a + shape[2], b, 0.0);
      }
    }
  });
  return output;
}

/// A sum has the rows of its terms, which are the input's second size.
void annotate(const Layer& layer, Graph& graph) {
  if (layer.number("reduce") == 0) return;
  auto& axes = graph.values[layer.output].axes;
  axes = layer["residual"] == kNoValue ? std::map<size_t, int>()
                                       : graph.values[layer["residual"]].axes;
  for (const auto& [size, axis] : graph.values[layer["input"]].axes) {
    if (size > 0) axes[size - 1] = axis;
  }
}

void lower(const Layer& layer, Lowering& lowering) {
  MatmulWork work = work_of(layer, lowering.value(layer["weight"]));
  if (const DType type = lowering.value(work.weight).dtype;
      lowering.value(work.input).dtype != type) {
    work.input = convert(lowering, work.input, type, "the input of " + layer.label, work.terms > 1);
  }
  lowering.emit(layer, work);
}

}  // namespace

Op batched_linear() {
  return {"batched_linear",
          {{"input", Field::activation},
           {"weight", Field::table, false, kFloatOrNarrow},
           {"residual", Field::activation, true},
           {"reduce", Field::flag, true},
           {"gap", Field::group, true, kAbsent, {{"at", Field::size}, {"size", Field::size}}}},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_batched_linear
