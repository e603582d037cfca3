#include "compiler/lower/matmul.h"

#include "compiler/lower/cost.h"
#include "compiler/lower/formula.h"
#include "tasks/gemm/matmul/params.h"

namespace mpk {
namespace {

/// Rows and columns are those of one head.
struct MatmulProblem {
  int heads, rows, columns, blocks;
};

struct MatmulTiling {
  matmul::Variant variant;
  int slices = 1;
  double task_ns = 0;
};

/// Both operands come from L2 for every tile, and that takes longer than the math.
MatmulTiling choose_matmul_tiling(matmul::Variant v, const MatmulProblem& p, int workers) {
  MatmulTiling best{};
  double best_ns = INFINITY;
  for (v.rows = 16; v.rows <= 128; v.rows *= 2) {
    for (v.columns = 32; v.columns <= 128; v.columns *= 2) {
      if (!v.has_tile()) continue;
      const int bytes = matmul::kBlockK * (lesser(v.rows, p.rows) * size_of(v.input) +
                                           lesser(v.columns, p.columns) * size_of(v.weight));
      const i64 tiles = i64{p.heads} * ceil_div(p.rows, v.rows) * ceil_div(p.columns, v.columns);
      for (int slices = 1; slices <= lesser(p.blocks, kMaxSlices); ++slices) {
        const double task_ns =
            cost::kTaskNs + ceil_div(p.blocks, slices) * (bytes / cost::kL2BytesPerNs);
        const double ns = static_cast<double>(ceil_div(tiles * slices, workers)) * task_ns +
                          (slices > 1 ? cost::kHandOffNs + cost::kTaskNs : 0);
        if (ns >= best_ns) continue;
        best = {v, slices, task_ns};
        best_ns = ns;
      }
    }
  }
  return best;
}

void add_matmul_tasks(const MatmulProblem& p, const MatmulTiling& tiling, TableBuilder& builder) {
  const matmul::Variant& v = tiling.variant;
  for (int row = 0; row < p.rows; row += v.rows) {
    for (int head = 0; head < p.heads; ++head) {
      for (int column = 0; column < p.columns; column += v.columns) {
        for (int slice = 0; slice < tiling.slices; ++slice) {
          const int k = p.blocks * slice / tiling.slices;
          builder.add_task({row * p.heads, lesser(v.rows, p.rows - row) * p.heads,
                            head * p.columns + column, lesser(v.columns, p.columns - column), k,
                            p.blocks * (slice + 1) / tiling.slices - k, slice},
                           tiling.task_ns);
        }
      }
    }
  }
}

}  // namespace

void MatmulWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  const Value& shape = builder.value(result);
  const Value& matrices = builder.value(weight);
  const auto depth = static_cast<int>(columns_of(matrices));
  const MatmulProblem problem{heads, static_cast<int>(rows_of(shape)) / heads,
                              static_cast<int>(columns_of(shape)) - gap,
                              terms * ceil_div(depth, matmul::kBlockK)};
  MatmulTiling tiling = choose_matmul_tiling({.input = builder.value(input).dtype,
                                              .weight = matrices.dtype,
                                              .unaligned = depth % 8 != 0,
                                              .early_weight = matrices.is_settled(),
                                              .squares = squares != kNoValue},
                                             problem, builder.machine().workers);
  const bool split = tiling.slices > 1;
  const auto target = [&](ValueId id, i64 stride) {
    if (!split || id == kNoValue) return builder.stored(id);
    return Stored{builder.temporary(rows_of(shape), 4 * stride * tiling.slices), DType::f32};
  };
  const int stride = round_up(static_cast<int>(columns_of(shape)), 8);
  const Stored output = target(result, stride);
  const Stored sums = target(squares, 1);
  const Stored added = split ? Stored{} : builder.most_exact(residual);
  tiling.variant.residual = added.type;
  tiling.variant.output = output.type;
  using namespace matmul;
  builder.add_operation({.label = label,
                         .variant = TaskVariant(tiling.variant),
                         .shape_of = result,
                         .operands = {{kInput, builder.stored(input).buffer},
                                      {kWeight, builder.stored(weight).buffer},
                                      {kResidual, added.buffer},
                                      {kOutput, output.buffer},
                                      {kSquares, sums.buffer}},
                         .scalars = {{kHeads, heads},
                                     {kWidth, problem.columns},
                                     {kDepth, depth},
                                     {kTermRows, problem.rows},
                                     {kGapAt, gap_at},
                                     {kGap, gap},
                                     {kSliceStride, stride}},
                         .writes_value = !split});
  add_matmul_tasks(problem, tiling, builder);
  if (!split) return;
  add_sum_operation(*this, {output, tiling.slices, stride}, builder);
  if (squares == kNoValue) return;
  FormulaWork total;
  total.label = label;
  total.result = squares;
  add_sum_operation(total, {sums, tiling.slices, 1}, builder);
}

}  // namespace mpk
