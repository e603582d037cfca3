#include <cmath>

#include "compiler/lower/combine.h"
#include "compiler/lower/linear.h"
#include "runtime/io/fail.h"
#include "tasks/gemm/grouped/params.h"

namespace mpk {

void tile_grouped(const LinearWork& work, LinearProblem problem, TableBuilder& builder) {
  const auto rows = static_cast<int>(rows_of(builder.value(work.result)));
  const auto groups = static_cast<int>(builder.value(work.main.weight).shape[0]);
  const int lines = work.lines(builder);
  // The tiles suit rows that fall into the groups at random. Up to 64 of a group fit in one tile,
  // and so share one read of its weights.
  const bool routed = work.form == grouped::kRouted;
  const bool shares_input = routed && problem.rows < rows;
  const auto busy =
      routed ? rows
             : static_cast<int>(std::ceil(groups * (1 - std::pow(1 - 1.0 / groups, rows)) - 1e-6));
  problem.types.gathers = work.form == grouped::kScheduled ? rows / problem.rows : 0;
  // Scales for every 32 values, applied to the sums, leave registers only for smaller tiles.
  const linear::Variant& types = problem.types;
  const bool scales_often =
      is_half(types.type) && types.group == 32 && !types.scales_as_it_widens();
  const int shared_rows = linear::kMaxGatheredRows / (scales_often ? 2 : 1);
  problem.rows = greater(lesser(work.most_group_rows, shared_rows), ceil_div(rows, busy));
  problem.lines.assign(busy, lines);
  problem.gated = work.gated();
  LinearTiling tiling{};
  if (const auto wide = wide_variant(work, work.most_group_rows, builder)) {
    tiling = {*wide, 1, problem.blocks,
              wide_item_ns(wide->even_rows(problem.rows), columns_of(builder.value(work.input)),
                           builder.machine().rung)};
    tiling.variant.gathers = problem.types.gathers;
  } else {
    tiling = choose_tiling(problem, builder.machine());
    linear::Variant& v = tiling.variant;
    if (scales_often && !v.splits_k() && v.mma_tiles() * v.mma_blocks() > 4) {
      v.weight_rows = round_up(v.weight_rows / 2, 2 * linear::kRowGroup);
      tiling.task_ns /= 2;
    }
  }

  ProductOperation product = product_operation(work, tiling, builder);
  if (product.bias != kNoBuffer) {
    product.variant.bias = 1;
    product.operation.operands[linear::kBias] = kNoBuffer;
    product.operation.operands[grouped::kBiases] = product.bias;
    product.operation.operands[grouped::kZeros] = builder.constant(std::vector<float>(lines));
  }
  const grouped::Variant variant{.form = work.form,
                                 .groups = groups,
                                 .rows = rows,
                                 .lines = lines,
                                 .blocks = problem.blocks,
                                 .slice_blocks = tiling.slice_blocks,
                                 .product = product.variant,
                                 .logits = routed ? builder.stored(work.groups).type : kAbsent,
                                 .shares_input = shares_input};
  if (variant.most_items() >= grouped::kMaxItems)
    fail("{} is past the limit of {} tiles", work.label, grouped::kMaxItems);
  product.operation.variant = TaskVariant(variant);
  builder.add_operation(product.operation);
  const int workers = builder.machine().workers;
  const double rounds = std::ceil(1.0 * busy * variant.items({0, 0, problem.rows}) / workers);
  for (int turn = 0; turn < workers; ++turn)
    builder.add_task({0, rows, turn, workers, work.groups}, rounds * tiling.task_ns);
  if (tiling.slices == 1) return;
  CombineSource partials{.input = product.output, .slices = tiling.slices, .slice_stride = lines};
  if (work.form == grouped::kMasked) {
    partials.counts = builder.stored(work.groups).buffer;
    partials.group_rows = rows / groups;
  }
  add_combine_operation(work, partials, builder);
}

}  // namespace mpk
