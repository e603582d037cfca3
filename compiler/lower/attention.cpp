#include "compiler/lower/attention.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "tasks/attention/prompt/params.h"

namespace mpk {
namespace {

/// A batch fills the SMs by itself, so its splits are longer, up to where an item's start and end
/// no longer show.
constexpr int kAmpleSplitPages = 16;

int pack_cache(ValueId cache, const attention::Variant& v, TableBuilder& builder) {
  if (cache == kNoValue) return kNoBuffer;
  return builder.packed({{.layout = Packing::matrix,
                          .weight = cache,
                          .count = static_cast<int>(rows_of(builder.value(cache))),
                          .run = v.padding().run,
                          .padded_run = v.padding().padded_run}});
}

std::vector<float> constants_of(const AttentionWork& work) {
  std::vector<float> table;
  if (work.value_cache == kNoValue)  // In the order of attention::CacheScales.
    table = {work.key_scale, work.value_scale, 1 / work.key_scale, 1 / work.value_scale};
  std::ranges::copy(work.query.rotation.table, std::back_inserter(table));
  return table;
}

/// The values of keys that an item is likely to meet.
double likely_values(const attention::Variant& v, const OperationSpec& operation) {
  const double context =
      1.0 * operation.scalars.at(attention::kTablePages) * attention::kPageTokens;
  return std::min<double>(context / 2, operation.scalars.at(attention::kWindow)) * v.width();
}

/// Each key head gets an equal share of the workers, for each tile of sequences.
void add_tasks(const attention::Variant& v, int key_heads, double item_ns, TableBuilder& builder) {
  for (int first = 0; first < v.sequences; first += attention::kTileSequences) {
    const int count = lesser(attention::kTileSequences, v.sequences - first);
    const i64 blocks = v.ragged_rows ? v.query_blocks() + count - 1 : i64{count} * v.query_blocks();
    const auto turns = static_cast<int>(
        std::clamp<i64>(builder.machine().workers / key_heads, 1, blocks * v.most_splits));
    for (int turn = 0; turn < turns; ++turn) {
      for (int head = 0; head < key_heads; ++head) {
        const attention::Share share{.first_sequence = first,
                                     .head = head,
                                     .heads = key_heads,
                                     .turn = turn,
                                     .turns = turns};
        // Turns past the blocks have work only when a history is split. So that the others' SMs
        // are the last to get the next operation's tasks, those count for more.
        const double rounds = turn < blocks ? static_cast<double>(ceil_div(blocks, turns)) : 0.5;
        builder.add_task(share.tile(v), item_ns * rounds);
      }
    }
  }
}

/// Adds the two operations of a wide worker, from the one of a narrow one.
void add_prompt_operations(OperationSpec operation, attention::Variant shape, int key_heads,
                           TableBuilder& builder) {
  const Rung& rung = builder.machine().rung;
  const int workers = builder.machine().workers;
  const ValueId result = operation.shape_of;
  const auto rows = static_cast<int>(rows_of(builder.value(result)));
  // Then tables of any size have the same kernel.
  if (shape.ragged_rows) shape.sequence_rows = 1;
  prompt::Variant v{{shape, key_heads}};
  const int stage_keys = rung.task_set == TaskSet::hopper ? 128 : rung.bulk_copy ? 64 : 32;
  v.tile_keys = v.splits_scores() ? attention::kWarpKeys : stage_keys / v.slices();
  v.packed_output = v.stores_chunks() && builder.pack_result(result);
  operation.operands[append::kPackedQueries] = builder.temporary(
      i64{key_heads} * shape.blocks(), i64{rows} * shape.group * linear::kLineBytes);
  const auto tile_of = [&](int turn) { return Tile{.rows = rows, .k = turn, .depth = workers}; };

  operation.variant = TaskVariant(v.heads);
  operation.writes_value = false;
  builder.add_operation(operation);
  builder.add_turns(tile_of, cost::kHandOffNs * ceil_div(rows, workers * kMathWarps));

  operation.variant = TaskVariant(v);
  operation.writes_value = true;
  operation.operands[attention::kOutput] = builder.stored(result).buffer;
  builder.add_operation(operation);
  builder.add_turns(tile_of, ceil_div(prompt::Item::count(v, rows), workers) *
                                 likely_values(shape, operation) * cost::kPromptKeyNs);
}

}  // namespace

i64 AttentionWork::sharing_rows(std::span<const Value> values) const {
  return sequence_rows(values[result], values[positions]);
}

int AttentionWork::key_heads(std::span<const Value> values) const {
  return static_cast<int>(columns_of(values[key_cache])) / query.head_size /
         (value_cache == kNoValue ? 2 : 1);
}

int AttentionWork::eager_tasks(std::span<const Value> values) const {
  // Each loads its history and works out its rotation while it waits.
  return static_cast<int>(rows_of(values[positions])) * key_heads(values);
}

void AttentionWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  const Value& shape = builder.value(result);
  const auto rows = static_cast<int>(rows_of(shape));
  const auto heads = static_cast<int>(columns_of(shape)) / query.head_size;
  const bool is_fp8 = value_cache == kNoValue;
  const int key_heads = this->key_heads(builder.values());
  const ValueId starts = builder.value(positions).row_starts;
  const auto is_written = [&](ValueId id) {
    return id != kNoValue && !builder.value(id).is_settled();
  };
  attention::Variant v{
      .type = builder.value(query.input).dtype,
      .head_size = query.head_size,
      .group = heads / key_heads,
      .sequence_rows = sequence_rows(shape, builder.value(positions)),
      .sequences = static_cast<int>(rows_of(builder.value(positions))),
      .ragged_rows = starts != kNoValue,
      .waits =
          std::ranges::any_of(std::array{positions, pages, key_cache, value_cache}, is_written),
      .norm = query.gain != kNoValue,
      .rope = query.rotates(),
      .output = shape.dtype,
      .both_ways = !causal,
      .skips_first = skips_first,
      .scale_bits = std::bit_cast<int>(scale),
      .sinks = builder.stored(sinks).type,
      .plus_one = query.plus_one,
      .value_norm = norms_values,
      .rotary_size = query.turned_values() == query.head_size ? 0 : query.turned_values(),
      .cache_only = value == kNoValue,
      .fp8_cache = is_fp8};
  const auto buffer = [&](ValueId id) { return builder.stored(id).buffer; };
  using namespace attention;
  OperationSpec operation{.label = label,
                          .shape_of = result,
                          .operands = {{kQueries, buffer(query.input)},
                                       {kKeys, buffer(key.input)},
                                       {kValues, buffer(value)},
                                       {kPositions, buffer(positions)},
                                       {kRowStarts, buffer(starts)},
                                       {kPages, buffer(pages)},
                                       {kKeyCache, pack_cache(key_cache, v, builder)},
                                       {kValueCache, pack_cache(value_cache, v, builder)},
                                       {kQueryGain, buffer(query.gain)},
                                       {kKeyGain, buffer(key.gain)},
                                       {kFrequencies, builder.constant(constants_of(*this))}},
                          .scalars = {{kWindow, window},
                                      {kQueryEpsilon, std::bit_cast<int>(query.epsilon)},
                                      {kKeyEpsilon, std::bit_cast<int>(key.epsilon)},
                                      {kTablePages, builder.value(pages).shape.back()},
                                      {kPoolPages, builder.value(key_cache).shape.front()}}};
  if (sinks != kNoValue) operation.operands[kSinks] = buffer(sinks);
  // Only a narrow worker splits a history, which sequences with few queries need.
  if (builder.machine().wide && v.has_many_queries() && causal && !skips_first) {
    add_prompt_operations(operation, v, key_heads, builder);
    return;
  }
  v.least_pages = v.ragged_rows ? 1 : std::min(v.sequences, kAmpleSplitPages);
  v.most_splits =
      std::clamp(builder.machine().workers / key_heads / v.query_blocks(), 1, kMaxSplits);
  if (window <= (kUnsplitPages - 1) * kPageTokens) v.most_splits = 1;
  if (v.most_splits > 1) {
    operation.operands[kPartials] = builder.temporary(rows, v.partial_column(heads, 0) * 4);
    operation.operands[kArrivals] =
        builder.counters(v.sequences, i64{key_heads} * v.query_blocks());
  }
  operation.operands[kOutput] = buffer(result);
  operation.variant = TaskVariant(v);
  builder.add_operation(operation);
  // Where the two shapes of worker compete, the keys must count for both.
  const double keys_ns =
      v.sequence_rows > kNarrowRows ? likely_values(v, operation) * cost::kChunkKeyNs : 0;
  add_tasks(v, key_heads, cost::kHandOffNs + keys_ns, builder);
}

}  // namespace mpk
