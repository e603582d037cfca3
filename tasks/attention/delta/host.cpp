#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "tasks/attention/delta/params.h"
#include "tasks/formats/numbers.h"
#include "tasks/task_type.h"

namespace mpk::delta {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  constexpr i64 kMostRows = 1 << 30;
  const auto is_size = [](int size) { return within(size, kMaxHeadSize) && size % 16 == 0; };
  return is_half(v.type) && within(v.heads, 1024) && within(v.key_heads, v.heads) &&
         v.heads % v.key_heads == 0 && is_size(v.key_size) && is_size(v.value_size) &&
         v.copies >= 0 && v.copies <= kMaxCopies && tile.row == 0 && within(tile.rows, 1 << 23) &&
         within(tile.depth, 1 << 16) && tile.slice >= 0 && within(scalars[kSequences], 1 << 16) &&
         within(scalars[kSequenceRows], kMostRows / (v.ragged_rows ? 1 : scalars[kSequences])) &&
         within(scalars[kSlotCount], kMostRows / v.heads / kMaxHeadSize);
}

Footprint footprint(const Variant& /*v*/) { return {.stage_bytes = kStageBytes}; }

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const bool early = !v.waits;
  const i64 width = i64{v.heads} * v.value_size;
  const i64 heads = i64{scalars[kSlotCount]} * v.heads;
  const i64 sequences = scalars[kSequences];
  std::vector<Access> all{
      tile_access(kInput, false, v.type, tile, 0, v.input_width(), true),
      tile_access(kGate, false, v.type, tile, 0, width, true),
      tile_access(kDecay, false, v.type, tile, 0, v.heads, false),
      tile_access(kStrength, false, v.type, tile, 0, v.heads, false),
      {kConvolution, false, 0, v.input_width(), 0, 4 * kTaps, 16, false, early},
      vector_access(kLogRate, DType::f32, 0, v.heads, false),
      vector_access(kDecayBias, DType::f32, 0, v.heads, false),
      vector_access(kGain, DType::f32, 0, v.value_size, true),
      integers_access(kPositions, 0, sequences, early),
      integers_access(kSlots, 0, sequences * (1 + 2 * v.copies), early),
      {kMatrices, true, 0, heads * v.value_size, 0, 4 * v.key_size, 16, true, early},
      {kRecent, true, 0, heads * kRingRows, 0, 2 * (v.ring_column(kParts) + kExtras), 16, true,
       early},
      {kOutput, true, 0, tile.rows, 0, 2 * width, 16, true}};
  if (v.ragged_rows) all.push_back(integers_access(kRowStarts, 0, sequences, early));
  return all;
}

/// One token at a time.
class HeadTwin {
 public:
  HeadTwin(const Variant& v, const Descriptor& task, const Run& run)
      : v_(v), task_(task), run_(run), matrix_(static_cast<size_t>(v.value_size) * v.key_size) {}

  void run() {
    for (int r = 0; run_.since > 0 && r < v_.value_size; ++r)
      std::memcpy(&matrix_[r * v_.key_size], matrix_row(run_.source, r), 4 * v_.key_size);
    for (int position = run_.since;; ++position) {
      if (run_.stores_at(position)) store_matrix(run_.slot);
      for (int i = 0; i < v_.copies; ++i) {
        if (position == 0 || run_.save_at[i] != position) continue;
        store_matrix(run_.save_slots[i]);
        keep_inputs(run_.save_slots[i], position - (kTaps - 1), position, position);
      }
      if (position == run_.end) break;
      take_token(position);
    }
    keep_inputs(run_.slot, run_.first_kept(), run_.end, run_.settles);
  }

 private:
  using Floats = std::vector<float>;

  static float dot(const float* a, const Floats& b) {
    return std::transform_reduce(b.begin(), b.end(), a, 0.0F);
  }

  [[nodiscard]] float weight(int operand, int row, int column) const {
    return get_element(DType::f32, task_.operands[operand].row(row), column);
  }

  [[nodiscard]] Floats convolved(int position, int part) const {
    Floats x(v_.size(part));
    const int channel = v_.input_column(part, run_.head);
    for (int tap = greater(kTaps - 1 - position, 0); tap < kTaps; ++tap) {
      const char* input = part_at(v_, task_, run_, position + tap - (kTaps - 1), part);
      for (int c = 0; c < v_.size(part); ++c)
        x[c] += weight(kConvolution, channel + c, tap) * get_element(v_.type, input, c);
    }
    std::ranges::transform(x, x.begin(), host_silu);
    const float norm = part == kValues ? 1 : std::sqrt(dot(x.data(), x) + kUnitEpsilon);
    for (float& value : x) value /= norm;
    return x;
  }

  void take_token(int position) {
    const auto given = [&](int extra) {
      return get_element(v_.type, extra_at(v_, task_, run_, position, extra), 0);
    };
    const float time = given(kDecayExtra) + weight(kDecayBias, 0, run_.head);
    const float decay = std::exp(-std::exp(weight(kLogRate, 0, run_.head)) *
                                 (std::fmax(time, 0.0F) + std::log1p(std::exp(-std::fabs(time)))));
    const float strength = 1 / (1 + std::exp(-given(kStrengthExtra)));
    const Floats key = convolved(position, kKeys);
    Floats values = convolved(position, kValues);
    for (int r = 0; r < v_.value_size; ++r) {
      float* row = &matrix_[r * v_.key_size];
      const float update = strength * (values[r] - decay * dot(row, key));
      for (int c = 0; c < v_.key_size; ++c) row[c] = decay * row[c] + update * key[c];
    }
    if (position < run_.start) return;
    const Floats query = convolved(position, kQueries);
    for (int r = 0; r < v_.value_size; ++r) values[r] = dot(&matrix_[r * v_.key_size], query);
    const float norm = std::sqrt(dot(values.data(), values) / v_.value_size +
                                 std::bit_cast<float>(task_.scalars[kEpsilon]) * v_.key_size);
    const int row = run_.row + position - run_.start;
    for (int r = 0; r < v_.value_size; ++r) {
      const int column = run_.head * v_.value_size + r;
      const float gate = host_silu(get_element(v_.type, task_.operands[kGate].row(row), column));
      set_element(v_.type, task_.operands[kOutput].row(row), column,
                  values[r] / norm * weight(kGain, 0, r) * gate);
    }
  }

  [[nodiscard]] char* matrix_row(int slot, int row) const {
    return task_.operands[kMatrices].row((slot * v_.heads + run_.head) * v_.value_size + row);
  }

  void store_matrix(int slot) const {
    for (int r = 0; r < v_.value_size; ++r)
      std::memcpy(matrix_row(slot, r), &matrix_[r * v_.key_size], 4 * v_.key_size);
  }

  void keep_inputs(int slot, int first, int end, int stands) const {
    for (int position = first; position < end; ++position) {
      char* to = ring_row(v_, task_, slot, run_.head, position);
      for (int part = 0; part < kParts; ++part) {
        std::memmove(to + 2 * v_.ring_column(part), part_at(v_, task_, run_, position, part),
                     2 * v_.size(part));
      }
      for (int extra = 0; extra < kMarkExtra; ++extra) {
        std::memmove(to + 2 * (v_.ring_column(kParts) + extra),
                     extra_at(v_, task_, run_, position, extra), 2);
      }
    }
    set_element(v_.type, ring_row(v_, task_, slot, run_.head, 0),
                v_.ring_column(kParts) + kMarkExtra, stands / kChunk % 2);
  }

  const Variant& v_;
  const Descriptor& task_;
  const Run& run_;
  Floats matrix_;
};

struct HostMemory {
  const Descriptor& task;
  DType type;

  [[nodiscard]] int integer(int operand, int row) const {
    return get_integer(task.operands[operand].row(row));
  }
  [[nodiscard]] float number(const char* address) const { return get_element(type, address, 0); }
  static int checked(int index, int count) { return checked_index(index, count); }
};

void run(const Variant& v, const Descriptor& task) {
  for (int item = task.tile.slice; item < task.scalars[kSequences] * v.heads;
       item += task.tile.depth) {
    const Run own = find_run(v, task, item, HostMemory{task, v.type});
    if (own.start >= 0 && own.end > own.start) HeadTwin(v, task, own).run();
    for (int r = 0; own.start < 0 && r < own.end - own.start; ++r) {
      std::memset(task.operands[kOutput].row(own.row + r) + 2 * own.head * v.value_size, 0,
                  2 * v.value_size);
    }
  }
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, run>(
    "delta", "attention/delta", "position or slot");

}  // namespace mpk::delta
