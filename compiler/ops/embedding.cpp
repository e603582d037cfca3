// output[r] = weight[input[r]]
#include <cmath>

#include "compiler/lower/formula.h"
#include "compiler/lower/linear_weights.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"
#include "tasks/formats/numbers.h"
#include "tasks/rowwise/embedding/params.h"

namespace mpk::ops::in_embedding {
namespace {

TensorInfo infer(const Layer& layer, const Graph& graph) {
  const Value& weight = graph.values[layer["weight"]];
  if (weight.shape.size() != 2 || !is_float(weight.dtype)) {
    fail("weight {} is {}, but must be a matrix", quote(weight.name), type_and_shape(weight));
  }
  TensorInfo output{{}, weight.dtype, graph.values[layer["input"]].shape};
  output.shape.push_back(columns_of(weight));
  return output;
}

void annotate(const Layer& layer, Graph& graph) {
  graph.values[layer["input"]].limit_to(rows_of(graph.values[layer["weight"]]));
}

Doubles reference(const Layer& layer, const Graph& /*graph*/, Operands& operands) {
  const HostTensor weight = operands.stored(layer["weight"]);
  const i64 width = columns_of(weight.info);
  Doubles output;
  for (const double value : operands.doubles(layer["input"])) {
    const auto id = static_cast<i64>(value);
    const bool exists = id >= 0 && id < rows_of(weight.info);
    for (i64 c = 0; c < width; ++c) {
      output.push_back(exists ? get_element(weight.info.dtype, weight.data.get(), id * width + c)
                              : NAN);
    }
  }
  return output;
}

struct EmbeddingWork final : Work {
  ValueId ids = kNoValue;
  ValueId table = kNoValue;

  [[nodiscard]] std::vector<ValueId> reads() const override { return {ids}; }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    const Value& shape = builder.value(result);
    const auto table_rows = static_cast<int>(rows_of(builder.value(table)));
    const Stored output = builder.stored(result);
    // Then the first layer of a residual stream has the variants of the others.
    const int exact = builder.machine().wide ? builder.exact_output(result) : kNoBuffer;
    using namespace mpk::embedding;
    const Variant variant{.table = builder.value(table).dtype,
                          .output = output.type,
                          .unaligned = columns_of(shape) % 8 != 0,
                          .exact_output = exact != kNoBuffer,
                          .lossless_block = lossless_block(builder.value(table))};
    const int packed = builder.packed({{.layout = Packing::matrix,
                                        .weight = table,
                                        .count = table_rows,
                                        .codes = variant.format().codes,
                                        .group = variant.format().group}});
    builder.add_operation({.label = label,
                           .variant = TaskVariant(variant),
                           .shape_of = result,
                           .operands = {{kIds, builder.stored(ids).buffer},
                                        {kTable, packed},
                                        {kOutput, output.buffer},
                                        {kExactOutput, exact}},
                           .scalars = {{kTableRows, table_rows}}});
    builder.add_small_tasks(rows_of(shape), columns_of(shape), kMathThreads * 8);
  }
};

void lower(const Layer& layer, Lowering& lowering) {
  if (const Value& table = lowering.value(layer["weight"]); table.dtype == DType::f32) {
    const Shape shape{rows_of(lowering.value(layer["input"])), columns_of(table)};
    Mapping mapping = Mapping::over(shape);
    const int id = mapping.read(strided_view(layer["input"], shape, {1, 0}));
    mapping.result = mapping.gather(indexed_view(layer["weight"], table.shape, 0, shape), id);
    emit_mapping(layer, mapping, lowering);
    return;
  }
  EmbeddingWork work;
  work.ids = layer["input"];
  work.table = layer["weight"];
  lowering.emit(layer, work);
}

}  // namespace

Op embedding() {
  return {"embedding", {{"input", Field::activation, false, DType::i32}, {"weight", Field::weight}},
          infer,       reference,
          lower,       annotate};
}

}  // namespace mpk::ops::in_embedding
