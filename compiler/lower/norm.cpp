#include "compiler/lower/norm.h"

#include <bit>

#include "compiler/lower/builder.h"
#include "compiler/lower/cost.h"
#include "tasks/rowwise/norm/params.h"

namespace mpk {

template <bool Centred>
void AnyNormWork<Centred>::tile(std::span<const Work* const> /*wave*/,
                                TableBuilder& builder) const {
  const Value& shape = builder.value(result);
  const auto rows = static_cast<int>(rows_of(shape));
  const auto columns = static_cast<int>(columns_of(shape));
  const Stored in = builder.stored(input);
  const Stored scale = builder.stored(gain);
  const Stored shift = builder.stored(bias);
  norm::Variant variant{.input = in.type,
                        .gain = scale.type,
                        .output = shape.dtype,
                        .unaligned = columns % 8 != 0,
                        .centred = Centred,
                        .bias = shift.type,
                        .plus_one = plus_one};
  if (builder.machine().wide && norm::can_hold_rows(variant, columns)) {
    variant.held_chunks = ceil_div(columns, norm::kChunkColumns);
    variant.packed_output = builder.pack_result(result);
  }
  const Stored out = builder.stored(result);
  builder.add_operation({.label = label,
                         .variant = TaskVariant(variant),
                         .shape_of = result,
                         .operands = {{norm::kInput, in.buffer},
                                      {norm::kGain, scale.buffer},
                                      {norm::kOutput, out.buffer},
                                      {norm::kBias, shift.buffer}},
                         .scalars = {{norm::kEpsilon, std::bit_cast<int>(epsilon)}}});
  const double row_ns =
      cost::kTaskNs + 4 * static_cast<double>(row_bytes(shape)) / cost::kL2BytesPerNs;
  const int workers = builder.machine().workers;
  const int step = ceil_div(rows, workers);
  if (variant.held_chunks != 0) {
    builder.add_turns([&](int turn) { return Tile{0, rows, 0, columns, turn, workers}; },
                      ceil_div(step, kMathWarps) * 3 * row_ns);
    return;
  }
  for (int row = 0; row < rows; row += step) {
    const int count = lesser(step, rows - row);
    builder.add_task({row, count, 0, columns}, count * row_ns);
  }
}

template struct AnyNormWork<false>;
template struct AnyNormWork<true>;

}  // namespace mpk
