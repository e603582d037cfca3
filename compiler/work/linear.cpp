#include "compiler/work/linear.h"

#include <bit>

#include "compiler/work/linear_tiling.h"
#include "compiler/work/pointwise.h"

namespace mpk {
namespace {

int width_of(const LinearWork& work, const TableBuilder& builder) {
  return static_cast<int>(columns_of(builder.value(work.result)));
}

int packed_lines(const LinearWork& work, const TableBuilder& builder) {
  return round_up(width_of(work, builder), linear::kRowGroup) * (work.gated() ? 2 : 1);
}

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

/// Adds one matrix's step. If K is split, that writes partial sums in f32, and the result is what
/// the step that finishes them must read.
PointwiseSource add_product(const LinearWork& work, const LinearProblem& problem,
                            const LinearTiling& tiling, TableBuilder& builder) {
  const bool split = tiling.slices > 1;
  const int lines = packed_lines(work, builder);
  const PackedLinear packed =
      pack_linear(work.types, work.main, work.up, width_of(work, builder), builder);
  const Stored input = builder.stored(work.input);
  const Value& source = builder.value(work.input);
  const auto depth = static_cast<int>(columns_of(source));
  const ScaleIndex scales(
      source.shape, source.scales == kNoValue ? Shape{1} : builder.value(source.scales).shape);
  const Stored residual = split ? Stored{} : builder.most_exact(work.residual);
  const Stored output =
      split ? Stored{builder.temporary(problem.rows, i64{4} * lines * tiling.slices), DType::f32}
            : builder.stored(work.result);
  const int exact = split ? kNoBuffer : builder.exact_output(work.result);

  linear::Variant variant = tiling.variant;
  variant.ragged = linear::is_ragged(input.type, depth);
  variant.norm = work.gain != kNoValue;
  variant.bias = !split && packed.bias != kNoBuffer;
  variant.gated = work.gated();
  variant.residual = residual.type;
  variant.output = output.type;
  variant.exact_output = exact != kNoBuffer;
  builder.add_step(
      {work.label,
       {"linear", to_fields(variant)},
       work.result,
       {input.buffer, packed.weights,
        builder.packed({{.layout = Packing::gain, .weight = work.gain}}),
        split ? kNoBuffer : packed.bias, residual.buffer, output.buffer, exact,
        packed.line_scales[0], packed.line_scales[1], builder.stored(source.scales).buffer},
       {depth, width_of(work, builder), lines, std::bit_cast<int>(work.epsilon),
        static_cast<int>(scales.rows), static_cast<int>(scales.columns)},
       !split});
  add_tasks(problem, tiling, lines, builder);
  return {.input = output, .slices = tiling.slices, .slice_stride = lines, .bias = packed.bias};
}

}  // namespace

std::vector<int> LinearWork::merge_key() const {
  std::vector<int> key = to_fields(types);
  key.insert(key.end(), {input, gain, std::bit_cast<int>(epsilon)});
  return key;
}

void LinearWork::tile(std::span<const Work* const> wave, TableBuilder& builder) const {
  const Value& shape = builder.value(input);
  LinearProblem problem{
      .types = types,
      .rows = static_cast<int>(rows_of(shape)),
      .blocks = static_cast<int>(ceil_div(columns_of(shape), types.format().block_k())),
      .norm = gain != kNoValue};
  std::vector<const LinearWork*> members;
  for (const Work* work : wave) {
    const auto* member = members.emplace_back(static_cast<const LinearWork*>(work));
    problem.lines.push_back(packed_lines(*member, builder));
    problem.gated |= member->gated();
  }
  const LinearTiling tiling = choose_tiling(problem, builder.machine());
  std::vector<PointwiseSource> partials(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    partials[i] = add_product(*members[i], problem, tiling, builder);
  }
  if (tiling.slices == 1) return;
  for (size_t i = 0; i < members.size(); ++i) add_pointwise_step(*members[i], partials[i], builder);
}

}  // namespace mpk
