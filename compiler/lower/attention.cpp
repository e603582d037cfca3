#include "compiler/lower/attention.h"

#include <algorithm>
#include <bit>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

/// A batch fills the SMs by itself, so its splits are longer, up to where an item's start and end
/// no longer show.
constexpr int kAmpleSplitPages = 16;

int pack_cache(ValueId cache, const attention::Variant& v, TableBuilder& builder) {
  return builder.packed({{.layout = Packing::matrix,
                          .weight = cache,
                          .count = static_cast<int>(rows_of(builder.value(cache))),
                          .run = v.padding().run,
                          .padded_run = v.padding().padded_run}});
}

/// Each key head gets an equal share of the workers, for each tile of sequences.
void add_tasks(const attention::Variant& v, int key_heads, TableBuilder& builder) {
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
        builder.add_task(share.tile(v),
                         cost::kHandOffNs * static_cast<double>(ceil_div(blocks, turns)));
      }
    }
  }
}

}  // namespace

void AttentionWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  const Value& shape = builder.value(result);
  const auto rows = static_cast<int>(rows_of(shape));
  const auto heads = static_cast<int>(columns_of(shape)) / query.head_size;
  const auto key_heads = static_cast<int>(columns_of(builder.value(value))) / query.head_size;
  const ValueId starts = builder.value(positions).row_starts;
  const auto is_written = [&](ValueId id) { return !builder.value(id).is_settled(); };
  attention::Variant v{.type = builder.value(key_cache).dtype,
                       .head_size = query.head_size,
                       .group = heads / key_heads,
                       .sequence_rows = sequence_rows(shape, builder.value(positions)),
                       .sequences = static_cast<int>(rows_of(builder.value(positions))),
                       .ragged_rows = starts != kNoValue,
                       .waits = std::ranges::any_of(
                           std::array{positions, pages, key_cache, value_cache}, is_written),
                       .norm = query.gain != kNoValue,
                       .rope = query.rotates(),
                       .output = shape.dtype};
  v.least_pages = v.ragged_rows ? 1 : std::min(v.sequences, kAmpleSplitPages);
  v.most_splits = std::clamp(builder.machine().workers / key_heads / v.query_blocks(), 1,
                             attention::kMaxSplits);

  const auto buffer = [&](ValueId id) { return builder.stored(id).buffer; };
  const bool splits = v.most_splits > 1;
  const int partials = splits ? builder.temporary(rows, v.partial_column(heads, 0) * 4) : kNoBuffer;
  const int arrivals =
      splits ? builder.counters(v.sequences, i64{key_heads} * v.query_blocks()) : kNoBuffer;
  using namespace attention;
  builder.add_operation({.label = label,
                         .variant = TaskVariant(v),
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
                                      {kFrequencies, builder.constant(query.rotation.table)},
                                      {kPartials, partials},
                                      {kArrivals, arrivals},
                                      {kOutput, buffer(result)}},
                         .scalars = {{kWindow, window},
                                     {kQueryEpsilon, std::bit_cast<int>(query.epsilon)},
                                     {kKeyEpsilon, std::bit_cast<int>(key.epsilon)},
                                     {kTablePages, builder.value(pages).shape.back()},
                                     {kPoolPages, builder.value(key_cache).shape.front()}}});
  add_tasks(v, key_heads, builder);
}

}  // namespace mpk
