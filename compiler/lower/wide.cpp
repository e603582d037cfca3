// Linears on a wide worker.
#include "compiler/lower/cost.h"
#include "compiler/lower/linear.h"
#include "tasks/gemm/linear/host.h"
#include "tasks/gemm/wide/params.h"

namespace mpk {
namespace {

/// What the small tasks of a wide table take from the ring, as a rule.
constexpr int kWideReservedBytes = 5 * 1024 + static_cast<int>(sizeof(Control));

}  // namespace

std::optional<linear::Variant> wide_variant(const LinearWork& work, i64 rows,
                                            const TableBuilder& builder) {
  const Rung& rung = builder.machine().rung;
  linear::Variant v = work.types;
  if (!builder.machine().wide || !v.has_wide_types() ||
      linear::is_unaligned(v.type, columns_of(builder.value(work.input))))
    return std::nullopt;
  const bool has_wgmma = rung.task_set == TaskSet::hopper;
  v.wide = 1;
  v.weight_rows = linear::kWideLines;
  v.stage_blocks = 1;
  v.batch_tile =
      static_cast<int>(lesser(round_up(rows, 32), linear::kMaxWideRows / (has_wgmma ? 1 : 2)));
  while (linear::footprint(v).ring_bytes(rung.task_set) > rung.shared_bytes - kWideReservedBytes)
    v.batch_tile -= has_wgmma ? 32 : 16;
  return v;
}

double wide_item_ns(int rows, i64 depth, const Rung& rung) {
  const double row_ns = rung.task_set == TaskSet::hopper ? cost::kWideRowNs : cost::kWideMmaRowNs;
  const auto blocks = static_cast<double>(ceil_div(depth, linear::kBlockK));
  return cost::kTaskNs + (blocks + 4) * (rows + wide::kRowsPerItem) * row_ns;
}

bool tile_wide(std::span<const LinearWork* const> wave, TableBuilder& builder) {
  const Value& input = builder.value(wave[0]->input);
  const auto strips_of = [&](const LinearWork* work) {
    return ceil_div(work->lines(builder), linear::kWideLines);
  };
  i64 strips = 0;
  for (const LinearWork* work : wave) strips += strips_of(work);
  const std::optional<linear::Variant> variant = wide_variant(*wave[0], rows_of(input), builder);
  if (!variant || !wide::can_count(rows_of(input), strips)) return false;
  wide::Share share{.rows = static_cast<int>(rows_of(input)),
                    .turns = builder.machine().workers,
                    .strips = static_cast<int>(strips)};
  const int rows = share.item_rows(*variant);
  const double rounds = 1.0 * share.duration(rows) / (rows + wide::kRowsPerItem);
  const double strip_ns =
      rounds * wide_item_ns(rows, columns_of(input), builder.machine().rung) / share.strips;
  for (const LinearWork* work : wave) {
    ProductOperation product =
        product_operation(*work, {.variant = *variant, .slices = 1}, builder);
    product.operation.variant = TaskVariant(wide::Variant{product.variant});
    builder.add_operation(product.operation);
    builder.add_turns(
        [&](int worker) {
          share.turn = worker;
          return share.tile();
        },
        strips_of(work) * strip_ns);
    share.first_strip += strips_of(work);
  }
  return true;
}

}  // namespace mpk
