#include <bit>

#include "tasks/attention/append/host.h"
#include "tasks/attention/prompt/params.h"
#include "tasks/formats/numbers.h"

namespace mpk::prompt {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  return append::accepts(v.heads, tile, scalars) && v.tile_keys >= 16 &&
         v.tile_keys <= 128 / v.slices() && std::has_single_bit(static_cast<u32>(v.tile_keys)) &&
         (!v.packed_output || v.stores_chunks());
}

Footprint footprint(const Variant& v) {
  return {.stage_bytes = greater(v.stage_bytes(), v.query_stage_bytes()),
          .shape = WorkerShape::wide};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  using attention::kOutput;
  const attention::Variant& s = v.heads.shape;
  const i64 columns = i64{v.heads.key_heads} * s.group * s.head_size;
  std::vector<Access> all = append::shared_accesses(v.heads, false, tile, scalars);
  attention::add_softmax_accesses(s, v.heads.key_heads, all);
  all.push_back(v.packed_output
                    ? packed_access(kOutput, true, tile, 0, columns)
                    : tile_access(kOutput, true, s.output, tile, 0, columns, v.stores_chunks()));
  all.back().sparse = true;
  return all;
}

void run_item(const Variant& v, const Descriptor& task, int sequence, const Item& item) {
  const attention::Variant& s = v.heads.shape;
  const attention::HostHead head(s, task, sequence, item.head);
  std::vector<attention::Entry> entries;
  for (int token = item.first_key; token < item.end_key; ++token)
    entries.push_back(head.cached(token));
  for (int query = 0; query < item.queries; ++query) {
    const attention::Floats own =
        head.get(task.operands[append::kPackedQueries], item.first_line(v) + query,
                 v.heads.first_query_chunk(item.head));
    const attention::Floats result = head.merge(
        {head.attend(own, item.position + (item.first_query + query) / s.group, entries)},
        (item.first_query + query) % s.group);
    for (int d = 0; d < s.head_size; ++d)
      set_element(s.output, item.output(v, task.operands[attention::kOutput], query, d), 0,
                  result[d]);
  }
}

void run(const Variant& v, const Descriptor& task) {
  const attention::Variant& s = v.heads.shape;
  int round = 0;
  int before = 0;  // The items of earlier sequences.
  const auto next = [&] { return item_in_round(round, task.tile.k, task.tile.depth) - before; };
  for (int sequence = 0; sequence < s.sequences; ++sequence) {
    const attention::Run own = attention::Share::run_of(s, sequence, task.tile.rows, [&](int i) {
      return get_integer(task.operands[attention::kRowStarts].row(i));
    });
    if (!own.valid) throw BadIndex{own.row};
    if (own.rows == 0) continue;
    const int position = attention::HostHead(s, task, sequence, 0).position(own.rows);
    for (; next() < Item::count(v, own.rows); ++round)
      run_item(v, task, sequence,
               Item::at(next(), v, own.row, own.rows, position, task.scalars[attention::kWindow]));
    before += Item::count(v, own.rows);
  }
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, run>(
    "prompt", "attention/prompt", "position, page or row start");

}  // namespace mpk::prompt
