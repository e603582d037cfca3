#include "compiler/passes/passes.h"

namespace mpk {

Tiled tile(const Graph& graph, const Fused& fused, const Machine& machine) {
  std::vector<bool> added(fused.values.size());
  for (const Wave& wave : fused.waves) {
    for (const auto& work : wave) {
      if (work->residual != kNoValue) added[work->residual] = true;
    }
  }
  TableBuilder builder(graph, fused.values, fused.outputs, std::move(added), machine);
  for (const Wave& wave : fused.waves) {
    std::vector<const Work*> members;
    for (const auto& work : wave) members.push_back(work.get());
    members.front()->tile(members, builder);
  }
  return std::move(builder).finish();
}

}  // namespace mpk
