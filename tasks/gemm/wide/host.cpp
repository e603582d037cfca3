#include "tasks/gemm/linear/host.h"

#include "tasks/gemm/wide/params.h"

namespace mpk::wide {
namespace {

using linear::kDepth;
using linear::kSliceStride;

/// One tile that covers all.
Tile whole_of(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  return {0, tile.rows,
          0, scalars[kSliceStride],
          0, ceil_div(scalars[kDepth], v.product.format().block_k())};
}

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const linear::Variant& p = v.product;
  const Share share = Share::of(tile);
  const int lines = scalars[kSliceStride];
  return p.wide && p.gathers == 0 && within(scalars[kDepth], 1 << 30) &&
         linear::accepts(p, {.depth = 1}, scalars) && tile.row == 0 && share.turn < share.turns &&
         within(lines, 1 << 30) && lines % (p.gated ? 16 : 8) == 0 &&
         share.first_strip + ceil_div(lines, kWideLines) <= share.strips &&
         can_count(share.rows, share.strips) && linear::covers_width(p, lines, scalars);
}

Footprint footprint(const Variant& v) { return linear::footprint(v.product); }

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  std::vector<Access> all = linear::accesses(v.product, whole_of(v, tile, scalars), scalars);
  for (Access& access : all) access.sparse = access.write;
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  Descriptor item = task;
  Share::of(task.tile).for_each_item(v.product, task.scalars[kSliceStride], task.scalars[kDepth],
                                     [&](const Tile& tile, bool /*goes_on*/) {
                                       item.tile = tile;
                                       linear::run_on_host(v.product, item);
                                     });
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, footprint, accesses, run>("wide", "gemm/wide");

}  // namespace mpk::wide
