#include "compiler/lower/linear.h"

#include <algorithm>
#include <bit>

#include "compiler/lower/convert.h"
#include "compiler/lower/formula.h"
#include "compiler/lower/norm.h"
#include "tasks/gemm/grouped/params.h"

namespace mpk {
namespace {

constexpr int kMostFusedNormRows = 32;

void add_tasks(const LinearProblem& problem, const LinearTiling& tiling, int lines,
               TableBuilder& builder) {
  const linear::Variant& v = tiling.variant;
  for (int column = 0; column < lines; column += v.weight_rows) {
    for (int row = 0; row < problem.rows; row += v.batch_tile) {
      for (int slice = 0; slice < tiling.slices; ++slice) {
        const int k = slice * tiling.slice_blocks;
        builder.add_task({row, lesser(v.batch_tile, problem.rows - row), column,
                          lesser(v.weight_rows, lines - column), k,
                          lesser(tiling.slice_blocks, problem.blocks - k), slice},
                         tiling.task_ns);
      }
    }
  }
}

/// Null unless the value is read once, and is a product with no gate or residual yet.
const LinearWork* bare_product(ValueId id, const Lowering& lowering) {
  const auto* work = lowering.absorbable<LinearWork>(id);
  return work != nullptr && !work->gated() && work->residual == kNoValue ? work : nullptr;
}

}  // namespace

LinearWork LinearWork::of(const Layer& layer, Lowering& lowering) {
  const DType type = staged_type(lowering.value(layer["input"]), lowering.value(layer["weight"]));
  const auto has_type = [&](ValueId value) { return lowering.value(value).dtype == type; };
  LinearWork work;
  work.input = layer["input"];
  work.main = {layer["weight"], layer["bias"], 0};
  work.residual = layer["residual"];
  // A fused norm costs no hand-off, even where other layers need the normalised values too. But
  // each task repeats it, and in f16 reads its rows twice. A wide worker copies its inputs as they
  // are.
  const i64 rows = rows_of(lowering.value(work.input));
  const bool is_stack = lowering.value(layer["weight"]).shape.size() > 2;
  const bool fuses = type == DType::bf16 ? is_stack || rows <= kMostFusedNormRows
                                         : !is_stack && rows <= kStagerSums;
  const auto* norm = lowering.producer<NormWork>(work.input);
  if (const ValueId order = lowering.value(layer["weight"]).order; order != kNoValue) {
    work.input = reorder(lowering, work.input, order, type, "the input of " + layer.label);
  } else if (fuses && !lowering.wide() && norm != nullptr && has_type(norm->input) &&
             has_type(norm->gain)) {
    work.label = norm->label;
    work.input = norm->input;
    work.gain = norm->gain;
    work.epsilon = norm->epsilon;
  } else if (!has_type(work.input)) {
    work.input = convert(lowering, work.input, type, "the input of " + layer.label);
  }
  work.types = linear_types(lowering.values(), work.input, layer["weight"]);
  work.types.plus_one = work.gain != kNoValue && norm->plus_one;
  return work;
}

std::optional<LinearWork> as_gated(ValueId gate, ValueId up, const Lowering& lowering) {
  const LinearWork* first = bare_product(gate, lowering);
  const LinearWork* second = bare_product(up, lowering);
  if (first == nullptr || second == nullptr || first->merge_key() != second->merge_key())
    return std::nullopt;
  LinearWork work = *first;
  work.up = second->main;
  work.label += " + " + second->own_label;
  return work;
}

std::optional<LinearWork> halves_as_gated(ValueId both, const Lowering& lowering) {
  const LinearWork* product = bare_product(both, lowering);
  if (product == nullptr) return std::nullopt;
  LinearWork work = *product;
  work.up = work.main;
  work.up.first_row = static_cast<int>(columns_of(lowering.value(both)) / 2);
  return work;
}

std::optional<LinearWork> as_gated(const Described& described, const Lowering& lowering) {
  const Mapping& mapping = described.mapping;
  const auto is_a_side = [&](const View& view) {
    return view.value != kNoValue && !view.shared && view.is_whole(mapping.elements()) &&
           rows_of(lowering.value(view.value)) == mapping.rows &&
           columns_of(lowering.value(view.value)) == mapping.columns;
  };
  if (mapping.target || mapping.views.size() != 2 || mapping.nodes.size() > linear::kMaxGateSteps ||
      !std::ranges::all_of(mapping.views, is_a_side) ||
      mapping.views[0].value == mapping.views[1].value)
    return std::nullopt;
  std::optional<LinearWork> work =
      as_gated(mapping.views[0].value, mapping.views[1].value, lowering);
  const auto program = mapping.program(tensors_among(lowering.values()));
  // The rows past a group's count are zeros, which a formula may turn into anything.
  if (!work || !program || work->form == grouped::kMasked) return std::nullopt;
  linear::Gate& gate = work->types.gate;
  for (formula::Step step : std::span(program->steps, program->step_count)) {
    if (step.code == formula::kRead) step.code = formula::kGiven;
    gate.steps[gate.step_count++] = step;
  }
  if (!described.label.empty()) work->label += " + " + described.label;
  return gate.is_valid() ? work : std::nullopt;
}

int LinearWork::lines(const TableBuilder& builder) const {
  return round_up(static_cast<int>(columns_of(builder.value(result))), linear::kRowGroup) *
         (gated() ? 2 : 1);
}

std::vector<ValueId> LinearWork::reads() const {
  return groups == kNoValue ? std::vector{input} : std::vector{input, groups};
}

std::vector<int> LinearWork::merge_key() const {
  std::vector<int> key = to_fields(types);
  key.insert(key.end(),
             {input, gain, std::bit_cast<int>(epsilon), std::bit_cast<int>(scale), groups, form});
  return key;
}

i64 LinearWork::sharing_rows(std::span<const Value> values) const {
  // A group of an ordinary tile's most rows is as well off as a whole product of twice as many.
  const i64 rows = rows_of(values[result]);
  return groups == kNoValue ? rows : 2 * rows / values[main.weight].shape[0];
}

ValueId LinearWork::packable_input(std::span<const Value> values) const {
  const bool whole_blocks = columns_of(values[input]) % types.format().block_k() == 0;
  return groups == kNoValue && is_half(types.type) && whole_blocks ? input : kNoValue;
}

ProductOperation product_operation(const LinearWork& work, const LinearTiling& tiling,
                                   TableBuilder& builder) {
  const bool split = tiling.slices > 1;
  const Value& source = builder.value(work.input);
  const Value& result = builder.value(work.result);
  const int lines = work.lines(builder);
  const auto width = static_cast<int>(columns_of(result));
  const auto depth = static_cast<int>(columns_of(source));
  const PackedLinear packed = pack_linear(work.types, work.main, work.up, width, builder);
  const Stored input = builder.stored(work.input);
  const ScaleIndex scales(
      source.shape, source.scales == kNoValue ? Shape{1} : builder.value(source.scales).shape);
  const Stored residual = split ? Stored{} : builder.most_exact(work.residual);
  const bool packs =
      tiling.variant.wide && work.groups == kNoValue && builder.pack_result(work.result);
  const Stored output =
      split ? Stored{builder.temporary(rows_of(result), i64{4} * lines * tiling.slices), DType::f32}
            : builder.stored(work.result);
  // A wide variant is slow to compile, so the last layer of a residual stream shares the others'.
  const bool ends_stream =
      tiling.variant.wide && residual.buffer != builder.stored(work.residual).buffer;
  const int exact = split ? kNoBuffer : builder.exact_output(work.result, ends_stream);

  linear::Variant variant = tiling.variant;
  variant.unaligned = linear::is_unaligned(input.type, depth);
  variant.norm = work.gain != kNoValue;
  variant.bias = !split && packed.bias != kNoBuffer;
  variant.gated = work.gated();
  variant.residual = residual.type;
  variant.output = output.type;
  variant.exact_output = exact != kNoBuffer;
  variant.scaled = work.scale != 1;
  variant.packed_input = builder.is_packed(work.input);
  variant.packed_output = packs;
  variant.odd_width = variant.wide && width % 2 != 0;
  using namespace linear;
  OperationSpec operation{.label = work.label,
                          .variant = TaskVariant(variant),
                          .shape_of = work.result,
                          .operands = {{kInput, input.buffer},
                                       {kWeights, packed.weights},
                                       {kGain, builder.stored(work.gain).buffer},
                                       {kBias, split ? kNoBuffer : packed.bias},
                                       {kResidual, residual.buffer},
                                       {kOutput, output.buffer},
                                       {kExactOutput, exact},
                                       {kInputScales, builder.stored(source.scales).buffer},
                                       {kRows, builder.stored(work.groups).buffer}},
                          .scalars = {{kDepth, depth},
                                      {kWidth, width},
                                      {kSliceStride, lines},
                                      {kEpsilon, std::bit_cast<int>(work.epsilon)},
                                      {kRowsPerScale, scales.rows},
                                      {kColumnsPerScale, scales.columns},
                                      {kScale, std::bit_cast<int>(work.scale)},
                                      {kLastRow, rows_of(result) - 1}},
                          .writes_value = !split};
  for (int i = 0; i < kMaxLineScales; ++i)
    operation.operands[kLineScales + i] = packed.line_scales[i];
  return {variant, operation, output, packed.bias};
}

void LinearWork::tile(std::span<const Work* const> wave, TableBuilder& builder) const {
  const Value& shape = builder.value(input);
  LinearProblem problem{
      .types = types,
      .rows = static_cast<int>(rows_of(shape)),
      .blocks = static_cast<int>(ceil_div(columns_of(shape), types.format().block_k())),
      .norm = gain != kNoValue};
  const auto member = [&](size_t i) -> const LinearWork& {
    return *static_cast<const LinearWork*>(wave[i]);
  };
  if (groups != kNoValue) {
    for (size_t i = 0; i < wave.size(); ++i) tile_grouped(member(i), problem, builder);
    return;
  }
  std::vector<const LinearWork*> members;
  for (size_t i = 0; i < wave.size(); ++i) {
    problem.lines.push_back(members.emplace_back(&member(i))->lines(builder));
    problem.gated |= member(i).gated();
    problem.eager_readers =
        std::max(problem.eager_readers, builder.uses(member(i).result).eager_tasks);
  }
  if (tile_wide(members, builder)) return;
  const LinearTiling tiling = choose_tiling(problem, builder.machine());
  std::vector<PartialSums> partials;
  for (size_t i = 0; i < wave.size(); ++i) {
    const ProductOperation product = product_operation(member(i), tiling, builder);
    builder.add_operation(product.operation);
    add_tasks(problem, tiling, problem.lines[i], builder);
    partials.push_back({.parts = product.output,
                        .slices = tiling.slices,
                        .slice_stride = problem.lines[i],
                        .bias = product.bias});
  }
  for (size_t i = 0; i < wave.size() && tiling.slices > 1; ++i)
    add_sum_operation(member(i), partials[i], builder);
}

}  // namespace mpk
