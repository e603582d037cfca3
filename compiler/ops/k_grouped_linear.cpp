// output[g] = input_g^T x weight_g x scale [+ residual[g]], where group g has lengths[g] rows of
// both
#include <bit>

#include "compiler/lower/convert.h"
#include "compiler/lower/cost.h"
#include "compiler/lower/formula.h"
#include "compiler/ops/formulas.h"
#include "runtime/io/fail.h"
#include "tasks/gemm/outer/params.h"

namespace mpk::ops::in_k_grouped_linear {
namespace {

/// Both operands are rounded to this type, after their scales.
DType operand_type(const Value& input, const Value& weight) {
  return input.dtype == DType::f16 && weight.dtype == DType::f16 ? DType::f16 : DType::bf16;
}

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const Value& weight = graph.values[layer["weight"]];
  const Value& lengths = graph.values[layer["lengths"]];
  if (input.shape.size() != 2 || weight.shape.size() != 2 || rows_of(input) != rows_of(weight)) {
    fail("input {} is {} and weight {} is {}, but they must be matrices with the same rows",
         quote(input.name), to_string(input.shape), quote(weight.name), to_string(weight.shape));
  }
  expect_shape(layer, graph, "lengths", {rows_of(lengths)}, "a list of groups");
  TensorInfo output{
      {}, operand_type(input, weight), {rows_of(lengths), columns_of(input), columns_of(weight)}};
  expect_shape(layer, graph, "residual", output.shape, "the product");
  return output;
}

void annotate(const Layer& layer, Graph& graph) {
  Value& lengths = graph.values[layer["lengths"]];
  lengths.limit_to(rows_of(graph.values[layer["input"]]) / rows_of(lengths) + 1);
}

Doubles reference(const Layer& layer, const Graph& graph, Operands& operands) {
  const Doubles& input = operands.doubles(layer["input"]);
  const Doubles& weight = operands.doubles(layer["weight"]);
  const Value& result = graph.values[layer.output];
  const i64 rows = result.shape[1];
  const i64 columns = result.shape[2];
  Doubles output = residual_or_zeros(layer, graph, operands);
  i64 k = 0;
  for (double* matrix = output.data(); const double length : operands.doubles(layer["lengths"])) {
    for (const i64 end = lesser(k + static_cast<i64>(length), std::ssize(input) / rows); k < end;
         ++k) {
      for (i64 r = 0; r < rows; ++r) {
        const double factor = input[k * rows + r] * layer.number("scale", 1);
        for (i64 c = 0; c < columns; ++c)
          matrix[r * columns + c] += factor * weight[k * columns + c];
      }
    }
    matrix += rows * columns;
  }
  return output;
}

struct OuterWork final : Work {
  ValueId input = kNoValue, weight = kNoValue, lengths = kNoValue;
  float scale = 1;

  [[nodiscard]] std::vector<ValueId> reads() const override { return {input, weight, lengths}; }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    const Value& shape = builder.value(result);
    const auto groups = static_cast<int>(shape.shape[0]);
    const auto rows = static_cast<int>(shape.shape[1]);
    const auto columns = static_cast<int>(shape.shape[2]);
    const auto length = static_cast<int>(rows_of(builder.value(input)));
    const DType type = builder.value(input).dtype;
    matmul::Variant v{.input = type,
                      .weight = type,
                      .rows = rows > 64 ? 128 : 64,
                      .columns = 64,
                      .unaligned = (rows | columns) % 8 != 0};
    // Idle workers take slices of K, as long as a slice outlasts the hand-off that it costs.
    const i64 tiles = i64{groups} * ceil_div(rows, v.rows) * ceil_div(columns, v.columns);
    const double tile_ns =
        ceil_div(length, groups * matmul::kBlockK) * (v.stage_bytes() / cost::kL2BytesPerNs);
    const auto slices = static_cast<int>(
        greater(i64{1}, lesser(lesser(builder.machine().workers / tiles, kMaxSlices),
                               static_cast<i64>(tile_ns / cost::kHandOffNs))));
    const int stride = round_up(columns, 8);
    const Stored added = slices > 1 ? Stored{} : builder.most_exact(residual);
    const Stored output =
        slices > 1 ? Stored{builder.temporary(rows_of(shape), i64{4} * stride * slices), DType::f32}
                   : builder.stored(result);
    v.residual = added.type;
    v.output = output.type;
    const outer::Variant variant{
        .matrix_rows = rows, .length = length, .slices = slices, .product = v};
    builder.add_operation({.label = label,
                           .variant = TaskVariant(variant),
                           .shape_of = result,
                           .operands = {{matmul::kInput, builder.stored(input).buffer},
                                        {matmul::kWeight, builder.stored(weight).buffer},
                                        {matmul::kResidual, added.buffer},
                                        {matmul::kOutput, output.buffer},
                                        {outer::kLengths, builder.stored(lengths).buffer}},
                           .scalars = {{matmul::kHeads, 1},
                                       {matmul::kWidth, columns},
                                       {matmul::kSliceStride, stride},
                                       {outer::kScale, std::bit_cast<int>(scale)}},
                           .writes_value = slices == 1});
    for (int row = 0; row < groups * rows; row += lesser(v.rows, rows - row % rows)) {
      for (int column = 0; column < columns; column += v.columns) {
        for (int slice = 0; slice < slices; ++slice) {
          builder.add_task({row, lesser(v.rows, rows - row % rows), column,
                            lesser(v.columns, columns - column), 0, 0, slice},
                           cost::kTaskNs + tile_ns / slices);
        }
      }
    }
    if (slices > 1) add_sum_operation(*this, {output, slices, stride}, builder);
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  const DType type = operand_type(lowering.value(layer["input"]), lowering.value(layer["weight"]));
  const auto operand = [&](std::string_view field) {
    if (lowering.value(layer[field]).dtype == type) return layer[field];
    return convert(lowering, layer[field], type, fmt::format("the {} of {}", field, layer.label));
  };
  OuterWork work;
  work.input = operand("input");
  work.weight = operand("weight");
  work.lengths = layer["lengths"];
  work.residual = layer["residual"];
  work.scale = static_cast<float>(layer.number("scale", 1));
  lowering.emit(layer, work);
}

}  // namespace

Op k_grouped_linear() {
  return {"k_grouped_linear",
          {{"input", Field::table, false, kFloatOrNarrow},
           {"weight", Field::table, false, kFloatOrNarrow},
           {"lengths", Field::input, false, DType::i32},
           {"scale", Field::real, true},
           {"residual", Field::activation, true}},
          infer,
          reference,
          lower,
          annotate};
}

}  // namespace mpk::ops::in_k_grouped_linear
