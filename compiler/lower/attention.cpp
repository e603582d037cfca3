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
void add_tasks(const attention::Variant& v, int rows, int key_heads, TableBuilder& builder) {
  const int tile_rows = attention::kTileSequences * v.sequence_rows;
  for (int row = 0; row < rows; row += tile_rows) {
    const int count = lesser(tile_rows, rows - row);
    const i64 most_items = i64{count / v.sequence_rows} * v.most_splits * v.query_blocks();
    const auto shares =
        static_cast<int>(std::clamp<i64>(builder.machine().workers / key_heads, 1, most_items));
    for (int share = 0; share < shares; ++share) {
      for (int head = 0; head < key_heads; ++head) {
        builder.add_task(
            {.row = row, .rows = count, .column = head, .depth = shares, .slice = share},
            cost::kHandOffNs * static_cast<double>(ceil_div(most_items / v.most_splits, shares)));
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
  attention::Variant v{.type = builder.value(key_cache).dtype,
                       .head_size = query.head_size,
                       .group = heads / key_heads,
                       .sequence_rows = sequence_rows(shape, builder.value(positions)),
                       .norm = query.gain != kNoValue,
                       .rope = query.rotates(),
                       .output = shape.dtype};
  v.least_pages = std::min(rows / v.sequence_rows, kAmpleSplitPages);
  v.most_splits = std::clamp(builder.machine().workers / key_heads / v.query_blocks(), 1,
                             attention::kMaxSplits);

  const auto buffer = [&](ValueId id) { return builder.stored(id).buffer; };
  const bool splits = v.most_splits > 1;
  const int partials = splits ? builder.temporary(rows, v.partial_column(heads, 0) * 4) : kNoBuffer;
  const int arrivals =
      splits ? builder.counters(rows / v.sequence_rows, i64{key_heads} * v.query_blocks())
             : kNoBuffer;
  const std::array<int, kMaxScalars> scalars{
      window, std::bit_cast<int>(query.epsilon), std::bit_cast<int>(key.epsilon),
      static_cast<int>(builder.value(pages).shape.back()),
      static_cast<int>(builder.value(key_cache).shape.front())};
  builder.add_operation(
      {label,
       {"attention", to_fields(v)},
       result,
       {buffer(query.input), buffer(key.input), buffer(value), buffer(positions), buffer(pages),
        pack_cache(key_cache, v, builder), pack_cache(value_cache, v, builder), buffer(query.gain),
        buffer(key.gain), builder.constant(query.rotation.table), partials, arrivals,
        buffer(result)},
       scalars});
  add_tasks(v, rows, key_heads, builder);
}

}  // namespace mpk
