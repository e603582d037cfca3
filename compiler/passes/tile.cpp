#include <algorithm>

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

Config configure(const Table& table, const Rung& rung) {
  Config config{.task_set = rung.task_set,
                .bulk_copy = rung.bulk_copy,
                .bytes_in_flight = rung.bytes_in_flight,
                .bindings = 1};
  for (const Buffer& buffer : table.buffers) {
    config.bindings += buffer.kind == Buffer::input || buffer.kind == Buffer::output ? 1 : 0;
  }
  for (const TaskVariant& variant : table.variants) {
    const Footprint needs = find_family(variant.family)->footprint(variant.fields);
    config.scratch_bytes = std::max(config.scratch_bytes, round_up(needs.scratch_bytes, 16));
    config.note_floats = std::max(config.note_floats, needs.note_floats);
  }
  config.ring_bytes = (rung.shared_bytes - shared_bytes(config)) / kStageAlign * kStageAlign;
  // Steps that are short beside the ring spend their time in hand-offs, and long ones in the
  // stream.
  const double rings = table.streamed_bytes() / static_cast<double>(table.steps.size()) /
                       table.workers / config.ring_bytes;
  config.easing = rung.easing == 0
                      ? 0
                      : static_cast<int>(std::lround(std::clamp(rung.easing * rings, 2.0, 16.0)));
  return config;
}

}  // namespace mpk
