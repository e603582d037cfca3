#include "tasks/attention/heads/host.h"

#include <bit>
#include <numeric>

#include "tasks/attention/heads/params.h"
#include "tasks/common/sequences.h"
#include "tasks/formats/numbers.h"
#include "tasks/task_type.h"

namespace mpk::heads {

void normalise(std::span<float> head, DType gain_type, const char* gain, bool plus_one,
               float epsilon) {
  const float squares = std::inner_product(head.begin(), head.end(), head.begin(), 0.0F);
  const float scale = 1 / std::sqrt(squares / static_cast<float>(head.size()) + epsilon);
  for (i64 i = 0; i < std::ssize(head); ++i)
    head[i] *= scale *
               (gain_type == kAbsent ? 1 : get_element(gain_type, gain, i) + (plus_one ? 1.0F : 0));
}

void rotate(std::span<float> head, const char* table, i64 position) {
  const i64 half = std::ssize(head) / 2;
  const float length = get_element(DType::f32, table, half);
  for (i64 i = 0; i < half; ++i) {
    const float angle = static_cast<float>(position) * get_element(DType::f32, table, i);
    const float low = head[i] * length;
    const float high = head[i + half] * length;
    head[i] = low * std::cos(angle) - high * std::sin(angle);
    head[i + half] = high * std::cos(angle) + low * std::sin(angle);
  }
}

namespace {

int turned_values(const Variant& v, std::span<const int> scalars) {
  return scalars[v.partial ? kRotarySize : kHeadSize];
}

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  return is_float(v.input) && is_float_or_absent(v.gain) && is_float(v.output) &&
         scalars[kHeadSize] > 0 && scalars[kSequenceRows] > 0 &&
         within(turned_values(v, scalars), scalars[kHeadSize]) &&
         (!v.rope || turned_values(v, scalars) % 2 == 0) &&
         i64{tile.rows} * tile.columns <= 1 << 30;
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const int size = scalars[kHeadSize];
  const i64 begin = i64{tile.column} * size;
  const i64 end = begin + i64{tile.columns} * size;
  std::vector<Access> all{tile_access(kInput, false, v.input, tile, begin, end, false),
                          tile_access(kOutput, true, v.output, tile, begin, end, false)};
  if (v.gain != kAbsent) all.push_back(vector_access(kGain, v.gain, 0, size, false));
  if (v.rope) {
    const auto [first, last] =
        sequences_of(tile, v.ragged_rows, scalars[kSequenceRows], scalars[kSequences]);
    all.push_back(integers_access(kPositions, first, last));
    if (v.ragged_rows) all.push_back(integers_access(kRowStarts, first, last));
    all.push_back(
        vector_access(kFrequencies, DType::f32, 0, table_floats(turned_values(v, scalars)), false));
  }
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const int size = task.scalars[kHeadSize];
  std::vector<float> values(size);
  for (int r = tile.row; r < tile.row + tile.rows; ++r) {
    for (i64 head = tile.column; head < tile.column + tile.columns; ++head) {
      get_elements(v.input, task.operands[kInput].row(r), head * size, values);
      if (v.norms()) {
        normalise(values, v.gain, task.operands[kGain].row(0), v.plus_one,
                  std::bit_cast<float>(task.scalars[kEpsilon]));
      }
      if (v.rope) {
        const auto [sequence, offset] =
            SequenceRow::of(r, v.ragged_rows, task.scalars[kSequenceRows], task.scalars[kSequences],
                            [&](int s) { return get_integer(task.operands[kRowStarts].row(s)); });
        rotate(std::span(values).first(turned_values(v, task.scalars)),
               task.operands[kFrequencies].row(0),
               i64{get_integer(task.operands[kPositions].row(sequence))} + offset);
      }
      set_elements(v.output, task.operands[kOutput].row(r), head * size, values);
    }
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("heads", "attention/heads");

}  // namespace mpk::heads
