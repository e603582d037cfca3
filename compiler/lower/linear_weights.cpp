#include "compiler/lower/linear_weights.h"

#include "compiler/graph/scales.h"
#include "runtime/io/fail.h"
#include "tasks/gemm/linear/lossless.h"

namespace mpk {
namespace {

using linear::Interleave;

/// The values of a row that share a scale, or 0 if all do.
int group_of(const Value& tensor, const Value& scales) {
  return scale_block(tensor.shape, scales.shape).value_or(ScaleBlock{}).columns;
}

/// The same as a weight is packed. Zero points lie among the codes, and their scales beside them.
int packed_group(const Value& weight, ValueId scales, const Value& info) {
  const int group = group_of(weight, info);
  return group == 0 && scales == weight.scales && weight.zero_points != kNoValue ? 128 : group;
}

/// Whether a NaN among the weights, or their scales, would come out finite as they are widened.
bool needs_nan_marks(const linear::Variant& types) {
  return is_half(types.type) && (bits_of(types.weights) == 8 || types.scales_as_it_widens());
}

}  // namespace

void check_linear_types(const std::vector<Value>& values, ValueId input_id, ValueId weight_id) {
  const Value& input = values[input_id];
  const Value& weight = values[weight_id];
  const bool is_integer = weight.dtype == DType::int4;
  if (!is_half(weight.dtype) && !linear::is_code(weight.dtype) && !is_integer) {
    fail("weight {} is {}, but a matrix must be bf16, f16, fp8, fp6, fp4 or int4",
         quote(weight.name), to_string(weight.dtype));
  }
  const bool fits = is_half(weight.dtype) ? input.dtype == weight.dtype || input.dtype == DType::f32
                                          : input.dtype != DType::ue8m0;
  if (!fits || (is_integer && !is_float(input.dtype))) {
    fail("weight {} is {}, but input {} is {}", quote(weight.name), to_string(weight.dtype),
         quote(input.name), to_string(input.dtype));
  }
  if (input.tensor_scale != kNoValue) {
    fail(
        "input {} has a tensor_scale, which only a weight can have here; fold it into the weight's",
        quote(input.name));
  }
  if (input.scales == kNoValue) return;
  const ScaleIndex index(input.shape, values[input.scales].shape);
  if (rows_of(input) > index.matrix_rows && index.matrix_rows % index.rows != 0) {
    fail("input {} is {}, whose matrices are not whole blocks of {} rows", quote(input.name),
         to_string(input.shape), index.rows);
  }
}

DType staged_type(const Value& input, const Value& weight) {
  if (is_half(weight.dtype)) return weight.dtype;
  return input.dtype == DType::f32 ? DType::bf16 : input.dtype;
}

DType product_type(const Value& input, const Value& weight) {
  const DType staged = staged_type(input, weight);
  return is_half(staged) ? staged : DType::bf16;
}

// It follows from K alone, so that products of one input can still share their tasks.
int lossless_block(const Value& weight) {
  if (!weight.lossless || weight.dtype != DType::bf16) return 0;
  const i64 depth = columns_of(weight);
  const int block = round_up(depth, 192) < round_up(depth, 128) ? 192 : 128;
  const i64 bytes = ceil_div(depth, block) * linear::lossless::format_with(block).line_bytes();
  const i64 plain_bytes = ceil_div(depth, linear::kBlockK) * linear::kLineBytes;
  return 10 * bytes <= 9 * plain_bytes ? block : 0;
}

linear::Variant linear_types(std::span<const Value> values, ValueId input_id, ValueId weight_id) {
  const Value& input = values[input_id];
  const Value& weight = values[weight_id];
  linear::Variant types{.type = input.dtype,
                        .weights = is_narrow(weight.dtype) ? weight.dtype : kAbsent,
                        .zero_points = weight.zero_points != kNoValue};
  types.group = lossless_block(weight);
  if (types.group != 0) types.weights = DType::bf16;
  for (const ValueId id : scales_of(weight)) {
    if (const int group = packed_group(weight, id, values[id]); group == 0) {
      ++types.line_scales;
    } else {
      types.scales = linear::stored_scale(values[id].dtype, weight.dtype);
      types.group = group;
    }
  }
  if (needs_nan_marks(types)) ++types.line_scales;
  if (input.scales != kNoValue) {
    const int group = group_of(input, values[input.scales]);
    types.input_scales = values[input.scales].dtype;
    types.input_group = group == 0 ? 128 : group;
  }
  return types;
}

PackedLinear pack_linear(const linear::Variant& types, const LinearSide& main, const LinearSide& up,
                         int width, TableBuilder& builder) {
  const linear::Format format = types.format();
  std::vector<Packing> weights;
  std::vector<Packing> biases;
  std::array<std::vector<Packing>, linear::kMaxLineScales> line_scales;
  const auto add = [&](const LinearSide& side, Interleave interleave) {
    const Value& weight = builder.value(side.weight);
    const Packing rows{
        .first = side.first_row,
        .count = width,
        .interleave = interleave,
        .matrices = weight.shape.size() == 3 ? static_cast<int>(weight.shape[0]) : 1};
    const auto part = [&](Packing::Layout layout, ValueId source) {
      Packing packing = rows;
      packing.layout = layout;
      packing.weight = source;
      if (layout != Packing::matrix && layout != Packing::bias) packing.scaled = weight.shape;
      if (packing.is_among_codes() || layout == Packing::matrix) {
        std::tie(packing.codes, packing.lane_bits, packing.scales, packing.group,
                 packing.zero_points) = std::tie(format.codes, format.lane_bits, format.scales,
                                                 format.group, format.zero_points);
      }
      return packing;
    };
    weights.push_back(part(Packing::matrix, side.weight));
    biases.push_back(part(Packing::bias, side.bias));
    if (types.zero_points) weights.push_back(part(Packing::span_zeros, weight.zero_points));
    size_t vectors = 0;
    if (needs_nan_marks(types)) {
      line_scales[vectors++].push_back(
          part(Packing::nan_marks, types.scales_as_it_widens() ? weight.scales : side.weight));
    }
    for (const ValueId id : scales_of(weight)) {
      const bool spans = packed_group(weight, id, builder.value(id)) != 0;
      (spans ? weights : line_scales[vectors++])
          .push_back(part(spans ? Packing::span_scales : Packing::line_scales, id));
    }
  };
  add(main, up.weight == kNoValue ? Interleave::none : Interleave::gate);
  if (up.weight != kNoValue) add(up, Interleave::up);
  return {builder.packed(weights),
          builder.packed(biases),
          {builder.packed(line_scales[0]), builder.packed(line_scales[1]),
           builder.packed(line_scales[2])}};
}

}  // namespace mpk
