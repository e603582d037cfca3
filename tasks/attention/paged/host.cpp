#include "tasks/attention/paged/host.h"

#include <atomic>

#include "tasks/attention/heads/params.h"
#include "tasks/formats/numbers.h"

namespace mpk::attention {

bool accepts_shape(const Variant& v, int key_heads, std::span<const int> scalars) {
  constexpr i64 kMost = 1 << 23;
  return is_half(v.type) && is_float(v.output) && has_head_size(v.head_size) &&
         v.can_turn(v.turned_values()) && is_float_or_absent(v.sinks) &&
         (v.norm ? v.sinks == kAbsent : !v.value_norm) && within(v.group, kMost) &&
         within(v.sequence_rows, kMost / v.group) &&
         within(v.sequences, kMost / (v.ragged_rows ? 1 : v.sequence_rows)) &&
         within(key_heads, 4 * kMost / v.group / v.width()) &&
         within(scalars[kWindow], kNoWindow) && within(scalars[kTablePages], kMost / kPageTokens) &&
         within(scalars[kPoolPages], kMost / kPageTokens);
}

void add_transform_accesses(const Variant& v, std::vector<Access>& all) {
  for (const int gain : {kQueryGain, kKeyGain}) {
    if (v.norm && (!v.cache_only || gain != kKeyGain))
      all.push_back(vector_access(gain, v.type, 0, v.head_size, !v.padded()));
  }
  const int floats = v.first_frequency() + (v.rope ? heads::table_floats(v.turned_values()) : 0);
  if (floats > 0) all.push_back(vector_access(kFrequencies, DType::f32, 0, floats, true));
}

void add_softmax_accesses(const Variant& v, int key_heads, std::vector<Access>& all) {
  if (v.fp8_cache) all.push_back(vector_access(kCacheScales, DType::f32, 0, kScaleFloats, false));
  if (v.sinks != kAbsent)
    all.push_back(vector_access(kSinks, v.sinks, 0, i64{key_heads} * v.group, false));
}

void add_sequence_accesses(const Variant& v, i64 first, i64 end, std::span<const int> scalars,
                           std::vector<Access>& all) {
  const bool early = !v.waits;
  all.push_back(integers_access(kPositions, first, end, early));
  all.push_back(
      integers_access(kPages, first * scalars[kTablePages], end * scalars[kTablePages], early));
  if (v.ragged_rows)
    all.push_back(integers_access(kRowStarts, first, lesser(end + 1, v.sequences), early));
}

void add_cache_accesses(const Variant& v, bool write, bool early, i64 first, i64 end,
                        std::span<const int> scalars, std::vector<Access>& all) {
  for (int cache = kKeyCache; cache < kKeyCache + v.caches(); ++cache) {
    Access& access =
        all.emplace_back(packed_access(cache, write, {.rows = scalars[kPoolPages] * kPageTokens},
                                       first * v.width(), end * v.width()));
    access.sparse = true;
    access.early = early;
    access.polled = v.polls && write;
  }
}

namespace {

bool can_poll(const Variant& v) {
  return i64{v.sequences} * v.sequence_rows <= kMostPolledRows && !v.ragged_rows && !v.waits &&
         !v.padded();
}

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const Share share = Share::of(tile);
  return accepts_shape(v, share.heads, scalars) && within(v.least_pages, 1 << 23) &&
         within(v.most_splits, kMaxSplits) && share.first_sequence < v.sequences &&
         tile.row == share.tile(v).row && tile.rows == share.tile(v).rows &&
         share.turn < share.turns && share.head < share.heads && (!v.polls || can_poll(v));
}

Footprint footprint(const Variant& v) {
  return {.stage_bytes = v.stage_bytes(),
          .scratch_bytes = v.scratch_bytes(),
          .shape = WorkerShape::narrow,
          .keeps_registers = v.head_size > 256};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const Share share = Share::of(tile);
  const i64 head = share.head;
  const auto heads = [&](int operand, bool write, DType type, i64 count) {
    Access access = tile_access(operand, write, type, tile, head * count * v.head_size,
                                (head + 1) * count * v.head_size, !v.padded());
    access.sparse = write;
    access.polled = v.polls;
    return access;
  };
  const i64 first = share.first_sequence;
  const i64 end = share.end_sequence(v);
  std::vector<Access> all{heads(kQueries, false, v.type, v.group),
                          heads(kOutput, true, v.output, v.group)};
  for (const int operand : {kKeys, kValues}) {
    if (!v.cache_only) all.push_back(heads(operand, false, v.type, 1));
  }
  add_sequence_accesses(v, first, end, scalars, all);
  if (v.most_splits > 1) {
    all.push_back({kPartials, true, tile.row, i64{tile.row} + tile.rows,
                   4 * v.partial_column(share.head * v.group, 0),
                   4 * v.partial_column((share.head + 1) * v.group, 0), 16, true});
    const i64 bytes = i64{4} * v.query_blocks();
    all.push_back({kArrivals, true, first, end, head * bytes, (head + 1) * bytes, 4, true});
  }
  // Two heads of 96 have a block in common, so both declare all three.
  const i64 together = v.width() % linear::kBlockK == 0 ? 1 : 2;
  const i64 first_head = head / together * together;
  const i64 end_head = lesser(first_head + together, share.heads);
  add_cache_accesses(v, !v.cache_only, !v.waits, first_head, end_head, scalars, all);
  add_transform_accesses(v, all);
  add_softmax_accesses(v, share.heads, all);
  return all;
}

bool arrives_last(const Variant& v, const Descriptor& task, const Item& item) {
  const std::atomic_ref arrivals(*item.arrivals(v, task));
  if (++arrivals < item.splits) return false;
  arrivals = 0;
  return true;
}

void run_item(const Variant& v, const Descriptor& task, const Item& item) {
  const HostHead head(v, task, item.sequence, item.head);
  std::vector<Entry> entries;
  for (int token = item.first_key; token < item.first_key + item.old_keys; ++token)
    entries.push_back(head.cached(token));
  for (int row = 0; row < item.new_keys(v); ++row) {
    entries.push_back(head.new_entry(item.row + row, item.position + row));
    if (item.appends(v)) head.append(entries.back());
  }
  const auto member = [&](int query) { return (item.first_query + query) % v.group; };
  for (int query = 0; query < item.queries(v); ++query) {
    const int row = (item.first_query + query) / v.group;
    const int token = item.position + row;
    const Floats partial =
        head.attend(head.new_query(item.row + row, member(query), token), token, entries);
    if (item.splits == 1) {
      set_elements(v.output, item.output(v, task, query), 0, head.merge({partial}, member(query)));
    } else {
      set_elements(DType::f32, item.partial(v, task, query, item.split), 0, partial);
    }
  }
  if (item.splits == 1 || !arrives_last(v, task, item)) return;
  std::vector partials(item.splits, Floats(v.partial_floats()));
  for (int query = 0; query < item.queries(v); ++query) {
    for (int s = 0; s < item.splits; ++s)
      get_elements(DType::f32, item.partial(v, task, query, s), 0, partials[s]);
    set_elements(v.output, item.output(v, task, query), 0, head.merge(partials, member(query)));
  }
}

void run(const Variant& v, const Descriptor& task) {
  const Share share = Share::of(task.tile);
  const int window = task.scalars[kWindow];
  int index = share.turn;
  for (int sequence = share.first_sequence; sequence < share.end_sequence(v); ++sequence) {
    const Run own = Share::run_of(v, sequence, task.tile.row + task.tile.rows, [&](int s) {
      return get_integer(task.operands[kRowStarts].row(s));
    });
    if (!own.valid) throw BadIndex{own.row};
    if (own.rows == 0) continue;
    const int position = HostHead(v, task, sequence, share.head).position(own.rows);
    const int count = Item::count(v, own.rows, position, window);
    for (; index < count; index += share.turns) {
      run_item(v, task,
               Item::at(index, v, sequence, own.row, own.rows, share.head, position, window));
    }
    index -= count;
  }
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, run>(
                                      "attention", "attention/paged", "position, page or row start")
                                      .polling<Variant>();

}  // namespace mpk::attention
