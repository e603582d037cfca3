#include "compiler/lower/dense_tiling.h"
#include "compiler/passes/passes.h"

namespace mpk {

Tiled tile(const Graph& graph, const Fused& fused, Machine machine) {
  std::vector<Uses> uses(fused.values.size(), {.packable = machine.wide && machine.rung.bulk_copy});
  for (const Wave& wave : fused.waves) {
    for (const auto& work : wave) {
      if (work->takes_scratch()) machine.more_scratch = more_scratch_for(machine.rung);
      for (const ValueId id : work->added()) uses[id] = {.added = true};
      for (const ValueId id : work->all_reads(fused.values)) {
        uses[id].packable &= id == work->packable_input(fused.values);
        uses[id].eager_tasks = std::max(uses[id].eager_tasks, work->eager_tasks(fused.values));
      }
    }
  }
  TableBuilder builder(graph, fused.values, fused.outputs, std::move(uses), machine);
  for (const Wave& wave : fused.waves) {
    std::vector<const Work*> members;
    for (const auto& work : wave) members.push_back(work.get());
    members.front()->tile(members, builder);
  }
  return std::move(builder).finish();
}

}  // namespace mpk
