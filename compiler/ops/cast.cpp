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
  if (type == DType::i32) fail("its output cannot be i32");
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
  if (graph.rows_per_item(output) == 0) expect_whole(graph, given);
  return output;
}

std::optional<TensorInfo> infer_scales(std::string_view /*field*/, const Layer& layer,
                                       const Graph& graph) {
  if (layer["given_scales"] != kNoValue) return std::nullopt;
  TensorInfo scales{
      {}, dtype_in(layer, "scale_dtype", DType::f32), graph.values[layer.output].shape};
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
  output.scales =
      layer["given_scales"] != kNoValue ? layer["given_scales"] : layer.result("scales");
  Value& scales = graph.values[output.scales];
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

Doubles quantised(const Layer& layer, const Graph& graph, Operands& operands) {
  const Value& output = graph.values[layer.output];
  const Value& info = graph.values[output.scales];
  const ScaleIndex index(output.shape, info.shape);
  const auto place = [&](i64 i) {
    return index.of(i / columns_of(output), i % columns_of(output));
  };
  Doubles values = operands.doubles(layer["input"]);
  const bool finds = layer["given_scales"] == kNoValue;
  Doubles scales = finds ? Doubles(info.elements()) : operands.doubles(output.scales);
  if (finds) {
    for (i64 i = 0; i < std::ssize(values); ++i)
      scales[place(i)] = std::fmax(scales[place(i)], std::abs(values[i]));
    for (double& scale : scales)
      scale = scale_for(output.dtype, info.dtype, static_cast<float>(scale));
    operands.give(output.scales, scales);
  }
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
           {"given_scales", Field::activation, true, kFloatOrNarrow}},
          infer_quantize,
          quantised,
          lower,
          attach,
          infer_scales};
}

}  // namespace mpk::ops::in_cast
