// cast:       output = input, rounded to another type
// quantize:   output = input / scales, rounded to a narrow type
// dequantize: output = a narrow input times its scales
#include <cmath>

#include "compiler/graph/scales.h"
#include "compiler/lower/cast.h"
#include "compiler/ops/op.h"
#include "runtime/io/fail.h"
#include "tasks/gemm/linear/format.h"
#include "tasks/rowwise/cast/params.h"

namespace mpk::ops::in_cast {
namespace {

TensorInfo infer_cast(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  const DType type = dtype_in(layer, "dtype", kAbsent);
  if (type == DType::i32 || type == DType::int4) fail("its output cannot be {}", to_string(type));
  if (!scales_of(input).empty())
    fail("input {} has scales, so it takes dequantize", quote(input.name));
  return {{}, type, input.shape};
}

TensorInfo infer_dequantize(const Layer& layer, const Graph& graph) {
  const Value& input = graph.values[layer["input"]];
  if (!is_narrow(input.dtype))
    fail("input {} is {}, but must be fp8, fp6 or fp4", quote(input.name), to_string(input.dtype));
  return {{}, DType::bf16, input.shape};
}

TensorInfo infer_quantize(const Layer& layer, const Graph& graph) {
  const DType type = dtype_in(layer, "dtype", kAbsent);
  if (!linear::is_code(type)) fail("its output must be fp8, fp6 or fp4, not {}", to_string(type));
  TensorInfo output{{}, type, graph.values[layer["input"]].shape};
  if (layer["given_scales"] == kNoValue) return output;
  if (layer.numbers.contains("group") || layer.words.contains("scale_dtype")) {
    fail(R"(with "given_scales" it takes no "group" or "scale_dtype")");
  }
  const Value& given = graph.values[layer["given_scales"]];
  if (!scales_of(given).empty()) fail("given_scales {} has scales of its own", quote(given.name));
  check_scales(output, given);
  if (graph.values[layer["input"]].axis() != given.axis()) expect_whole(given);
  return output;
}

std::optional<TensorInfo> infer_scales(std::string_view /*field*/, const Layer& layer,
                                       const Graph& graph) {
  const Value& output = graph.values[layer.output];
  TensorInfo scales{{}, dtype_in(layer, "scale_dtype", DType::f32), output.shape};
  if (layer["given_scales"] != kNoValue) {
    if (has_nan(output.dtype)) return std::nullopt;
    // Only a scale can carry a NaN, so each row gets its own copy of the given ones.
    const Value& given = graph.values[layer["given_scales"]];
    scales.dtype = given.dtype;
    scales.shape.back() = ScaleIndex(output.shape, given.shape).per_row;
    return scales;
  }
  if (scales.dtype != DType::f32 && scales.dtype != DType::fp8_e4m3 &&
      scales.dtype != DType::ue8m0) {
    fail("\"scale_dtype\" must be f32, fp8_e4m3 or ue8m0, not {}", to_string(scales.dtype));
  }
  const auto group = static_cast<int>(layer.number("group"));
  if (group != 0 && !linear::are_scales(scales.dtype, group))
    fail("\"group\" must be 16, 32 or 128, not {}", group);
  scales.shape.back() = group == 0 ? 1 : ceil_div(scales.shape.back(), group);
  return scales;
}

void attach(const Layer& layer, Graph& graph) {
  Value& output = graph.values[layer.output];
  const ValueId given = layer["given_scales"];
  output.scales = layer.result("scales") != kNoValue ? layer.result("scales") : given;
  if (given == kNoValue) return;
  Value& scales = graph.values[given];
  if (scales.kind == Value::computed || scales.is_scale) return;
  scales.is_scale = true;
  scales.spread = 4 * graph.values[layer["input"]].spread / largest_of(output.dtype);
}

Doubles converted(const Layer& layer, const Graph& graph, Operands& operands) {
  const DType type = graph.values[layer.output].dtype;
  Doubles values = operands.doubles(layer["input"]);
  for (double& value : values) {
    const auto single = static_cast<float>(value);
    value = is_narrow(type) ? from_narrow(type, to_narrow(type, single)) : saturated(type, single);
  }
  return values;
}

/// The scales that the layer writes, which serve one row each.
Doubles found_scales(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& output = graph.values[layer.output];
  const Value& info = graph.values[output.scales];
  const ScaleIndex index(output.shape, info.shape);
  const Doubles& values = operands.doubles(layer["input"]);
  const ValueId given = layer["given_scales"];
  const ScaleIndex given_index(output.shape,
                               given == kNoValue ? info.shape : graph.values[given].shape);
  const i64 columns = columns_of(output);
  Doubles scales(info.elements());
  for (i64 i = 0; i < std::ssize(scales); ++i) {
    const i64 row = i / index.per_row;
    const i64 first = i % index.per_row * index.columns;
    double most = 0;
    bool hides_nan = false;
    for (i64 column = first; column < lesser(first + index.columns, columns); ++column) {
      const double value = values[row * columns + column];
      most = std::fmax(most, std::abs(value));
      hides_nan |= std::isnan(value) && !has_nan(output.dtype);
    }
    scales[i] = given == kNoValue ? scale_for(output.dtype, info.dtype, static_cast<float>(most))
                                  : operands.doubles(given)[given_index.of(row, first)];
    if (hides_nan) scales[i] = NAN;
  }
  return scales;
}

Doubles quantised(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& output = graph.values[layer.output];
  const ScaleIndex index(output.shape, graph.values[output.scales].shape);
  const auto place = [&](i64 i) {
    return index.of(i / columns_of(output), i % columns_of(output));
  };
  Doubles values = operands.doubles(layer["input"]);
  const bool finds = layer.result("scales") != kNoValue;
  const Doubles scales =
      finds ? found_scales(layer, graph, operands) : operands.doubles(output.scales);
  if (finds) operands.give(output.scales, scales);
  for (i64 i = 0; i < std::ssize(values); ++i) {
    values[i] = from_narrow(
        output.dtype, to_narrow(output.dtype, static_cast<float>(values[i] / scales[place(i)])));
  }
  return values;
}

void lower(const Layer& layer, Lowering& lowering) {
  CastWork work;
  work.input = layer["input"];
  work.given_scales = layer["given_scales"];
  lowering.emit(layer, work);
}

}  // namespace

Op cast() {
  return {"cast",
          {{"input", Field::activation, false, kFloatOrNarrow}, {"dtype", Field::word}},
          infer_cast,
          converted,
          lower};
}

Op dequantize() {
  return {"dequantize",
          {{"input", Field::activation, false, kFloatOrNarrow}},
          infer_dequantize,
          converted,
          lower};
}

Op quantize() {
  return {"quantize",
          {{"input", Field::activation},
           {"dtype", Field::word},
           {"group", Field::size, true},
           {"scale_dtype", Field::word, true},
           {"scales", Field::result, true},
           {"given_scales", Field::table, true, kFloatOrNarrow}},
          infer_quantize,
          quantised,
          lower,
          attach,
          infer_scales};
}

}  // namespace mpk::ops::in_cast
