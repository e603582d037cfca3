// Chooses between the two shapes of worker.
#include <algorithm>

#include "compiler/passes/passes.h"

namespace mpk {
namespace {

/// From here on a narrow table would take long to make, only to lose, unless much else has few
/// rows.
constexpr i64 kSurelyWideRows = 1024;

i64 most_sharing_rows(const Fused& fused) {
  i64 most = 0;
  for (const Wave& wave : fused.waves) {
    for (const auto& work : wave) most = std::max(most, work->sharing_rows(fused.values));
  }
  return most;
}

}  // namespace

std::optional<Placed> place_wide(const Graph& graph, Machine machine) {
  machine.wide = true;
  const Fused fused = fuse(graph, machine);
  if (most_sharing_rows(fused) <= kNarrowRows) return std::nullopt;
  Tiled tiled = tile(graph, fused, machine);
  const Config config = configure(tiled.table, machine.rung, true);
  for (const TaskVariant& variant : tiled.table.variants) {
    const Footprint needs = variant.type->footprint(variant.fields);
    if (!needs.suits(config) || !needs.fits(config)) return std::nullopt;
  }
  double few_rows_ns = 0;
  for (const int index : tiled.pinned) {
    const int task = tiled.table.operations[index].first_task;
    if (tiled.table.tasks[task].tile.rows <= kNarrowRows) few_rows_ns += tiled.task_ns[task];
  }
  Placed placed = place(std::move(tiled));
  placed.wide = true;
  placed.few_rows_us = few_rows_ns / 1000;
  return placed;
}

Placed place_fastest(const Graph& graph, const Machine& machine) {
  const Fused fused = fuse(graph, machine);
  const i64 rows = most_sharing_rows(fused);
  std::optional<Placed> wide = rows > kNarrowRows ? place_wide(graph, machine) : std::nullopt;
  if (wide && rows >= kSurelyWideRows && 4 * wide->few_rows_us < wide->estimate_us)
    return std::move(*wide);
  Placed narrow = place(open_mailboxes(tile(graph, fused, machine)));
  return std::move(wide && wide->estimate_us < narrow.estimate_us ? *wide : narrow);
}

}  // namespace mpk
