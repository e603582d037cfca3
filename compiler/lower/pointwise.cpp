#include "compiler/lower/pointwise.h"

#include <algorithm>
#include <bit>

#include "compiler/lower/cost.h"

namespace mpk {

std::vector<ValueId> PointwiseWork::reads() const {
  if (up == kNoValue) return {input};
  return {input, up};
}

void PointwiseWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  add_pointwise_operation(*this,
                          {.input = builder.most_exact(input),
                           .up = builder.stored(up),
                           .up_column = up_column,
                           .factors = factors},
                          builder);
}

void add_pointwise_operation(const Work& work, const PointwiseSource& source,
                             TableBuilder& builder) {
  const Value& shape = builder.value(work.result);
  const auto rows = static_cast<int>(rows_of(shape));
  const auto columns = static_cast<int>(columns_of(shape));
  const Stored residual = builder.most_exact(work.residual);
  const Stored output = builder.stored(work.result);
  const int exact = builder.exact_output(work.result);
  const pointwise::Variant variant{.input = source.input.type,
                                   .slices = source.slices,
                                   .unaligned = columns % 8 != 0,
                                   .bias = source.bias != kNoBuffer,
                                   .up = source.up.type,
                                   .residual = residual.type,
                                   .output = output.type,
                                   .exact_output = exact != kNoBuffer,
                                   .gate = source.factors.gate,
                                   .one_up_row = source.factors.one_up_row,
                                   .scaled = source.factors.constant != 1};
  using namespace pointwise;
  builder.add_operation({.label = work.label,
                         .variant = TaskVariant(variant),
                         .shape_of = work.result,
                         .operands = {{kInput, source.input.buffer},
                                      {kUp, source.up.buffer},
                                      {kBias, source.bias},
                                      {kResidual, residual.buffer},
                                      {kOutput, output.buffer},
                                      {kExactOutput, exact}},
                         .scalars = {{kSliceStride, source.slice_stride},
                                     {kUpColumn, source.up_column},
                                     {kFactor, std::bit_cast<int>(source.factors.constant)}}});

  // A task that gives each thread one group of eight takes a single trip to L2, so smaller ones
  // gain nothing. Tiles are tall and narrow, as a linear's are, and so wait for few of those.
  const i64 elements =
      std::clamp<i64>(ceil_div(static_cast<i64>(shape.elements()), builder.machine().workers),
                      kMathThreads * 8, 1 << 20);
  const int tile_rows = static_cast<int>(std::min<i64>(rows, elements / lesser(columns, 64)));
  const int tile_columns = round_up(static_cast<int>(elements / tile_rows), 8);
  for (int row = 0; row < rows; row += tile_rows) {
    for (int column = 0; column < columns; column += tile_columns) {
      const Tile tile{row, lesser(tile_rows, rows - row), column,
                      lesser(tile_columns, columns - column)};
      const double bytes = 4.0 * (source.slices + 2) * tile.rows * tile.columns;
      builder.add_task(tile, cost::kTaskNs + bytes / cost::kL2BytesPerNs);
    }
  }
}

}  // namespace mpk
