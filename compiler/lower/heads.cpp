#include "compiler/lower/heads.h"

#include <bit>

#include "compiler/lower/builder.h"
#include "tasks/attention/heads/params.h"

namespace mpk {

void HeadsWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  const Value& shape = builder.value(result);
  const Stored in = builder.stored(input);
  const Stored scale = builder.stored(gain);
  const Stored out = builder.stored(result);
  using namespace heads;
  const Value* positions = rotates() ? &builder.value(rotation.positions) : nullptr;
  const ValueId starts = rotates() ? positions->row_starts : kNoValue;
  const Variant variant{.input = in.type,
                        .gain = scale.type,
                        .rope = rotates(),
                        .ragged_rows = starts != kNoValue,
                        .output = out.type,
                        .bare_norm = norms && gain == kNoValue,
                        .partial = turned_values() != head_size,
                        .plus_one = plus_one};
  builder.add_operation(
      {.label = label,
       .variant = TaskVariant(variant),
       .shape_of = result,
       .operands = {{kInput, in.buffer},
                    {kGain, scale.buffer},
                    {kPositions, builder.stored(rotation.positions).buffer},
                    {kRowStarts, builder.stored(starts).buffer},
                    {kFrequencies, builder.constant(rotation.table)},
                    {kOutput, out.buffer}},
       .scalars = {{kHeadSize, head_size},
                   {kEpsilon, std::bit_cast<int>(epsilon)},
                   {kSequenceRows, rotates() ? sequence_rows(shape, *positions) : 1},
                   {kSequences, rotates() ? rows_of(*positions) : 1},
                   {kRotarySize, turned_values()}}});
  builder.add_small_tasks(rows_of(shape), columns_of(shape) / head_size, kMathWarps);
}

}  // namespace mpk
