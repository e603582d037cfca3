#include <algorithm>
#include <cmath>

#include "compiler/passes/passes.h"

namespace mpk {

Config configure(const Table& table, const Rung& rung, bool wide) {
  Config config{.task_set = rung.task_set,
                .bulk_copy = rung.bulk_copy,
                .bytes_in_flight = rung.bytes_in_flight,
                .bindings = 1,
                .loops = table.loop_flag != kNoBuffer,
                .wide = wide};
  for (const Buffer& buffer : table.buffers) {
    config.bindings += buffer.kind == Buffer::input || buffer.kind == Buffer::output ? 1 : 0;
  }
  for (const TaskVariant& variant : table.variants) {
    const Footprint needs = variant.type->footprint(variant.fields);
    config.scratch_bytes = std::max(config.scratch_bytes, round_up(needs.scratch_bytes, 16));
    config.note_floats = std::max(config.note_floats, needs.note_floats);
    if (needs.keeps_registers) config.keeps_registers = 1;
  }
  config.ring_bytes = (rung.shared_bytes - shared_bytes(config)) / kStageAlign * kStageAlign;
  if (wide) {  // Its hand-offs are few, so nothing need hold its stream back.
    config.bytes_in_flight = config.ring_bytes;
    return config;
  }
  // Operations that are short beside the ring spend their time in hand-offs, and long ones in the
  // stream.
  const double rings = table.streamed_bytes() / static_cast<double>(table.operations.size()) /
                       table.workers / config.ring_bytes;
  config.easing = rung.easing == 0
                      ? 0
                      : static_cast<int>(std::lround(std::clamp(rung.easing * rings, 2.0, 16.0)));
  return config;
}

}  // namespace mpk
