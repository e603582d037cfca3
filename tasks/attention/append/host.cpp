#include "tasks/attention/append/host.h"

#include "tasks/common/sequences.h"
#include "tasks/formats/numbers.h"

namespace mpk::append {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const attention::Variant& s = v.shape;
  return attention::accepts_shape(s, v.key_heads, scalars) && tile.row == 0 &&
         tile.k < tile.depth && tile.depth < 1 << 16 && within(tile.rows, (1 << 23) / s.group) &&
         (s.ragged_rows || tile.rows == s.sequences * s.sequence_rows);
}

std::vector<Access> shared_accesses(const Variant& v, bool write, const Tile& tile,
                                    std::span<const int> scalars) {
  using namespace attention;
  const bool appends = write && !v.shape.cache_only;
  std::vector all{packed_access(kPackedQueries, write, {.rows = tile.rows * v.shape.group}, 0,
                                i64{8} * v.first_query_chunk(v.key_heads))};
  all[0].sparse = true;
  add_cache_accesses(v.shape, appends, false, 0, v.key_heads, scalars, all);
  add_sequence_accesses(v.shape, 0, v.shape.sequences, scalars, all);
  return all;
}

namespace {

Footprint footprint(const Variant& /*v*/) { return {.shape = WorkerShape::wide}; }

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  using namespace attention;
  std::vector<Access> all = shared_accesses(v, true, tile, scalars);
  for (const int operand : {kQueries, kKeys, kValues}) {
    if (v.shape.cache_only && operand != kQueries) continue;
    const i64 heads = i64{v.key_heads} * (operand == kQueries ? v.shape.group : 1);
    all.push_back(tile_access(operand, false, v.shape.type, tile, 0, heads * v.shape.head_size,
                              !v.shape.padded()));
  }
  add_transform_accesses(v.shape, all);
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const attention::Variant& s = v.shape;
  for (int row = task.tile.k; row < task.tile.rows; row += task.tile.depth) {
    const auto [sequence, offset] = SequenceRow::of(
        row, s.ragged_rows, s.sequence_rows, s.sequences,
        [&](int i) { return get_integer(task.operands[attention::kRowStarts].row(i)); });
    for (int h = 0; h < v.key_heads; ++h) {
      const attention::HostHead head(s, task, sequence, h);
      const int position = head.position(offset + 1);
      if (position < 0) break;
      if (!s.cache_only) head.append(head.new_entry(row, position + offset));
      for (int member = 0; member < s.group; ++member) {
        head.put(head.new_query(row, member, position + offset), task.operands[kPackedQueries],
                 row * s.group + member, v.first_query_chunk(h));
      }
    }
  }
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, run>(
    "append", "attention/append", "position or page");

}  // namespace mpk::append
