// One row of logits, with its settings.
#pragma once

#include "tasks/common/sequences.h"
#include "tasks/sampling/choose/tally.cuh"

namespace mpk::choose {

template <Variant V>
class Row {
 public:
  MPK_DEVICE Row(const Descriptor& task, int row)
      : logits_(task.operands[kLogits].row(row)),
        offsets_(V.offsets_ids ? task.operands[kIdOffsets].row(0) : nullptr),
        width_(task.scalars[kWidth]),
        segment_width_(task.scalars[kSegmentWidth]) {
    if constexpr (V.samples) {
      const auto [sequence, offset] =
          SequenceRow::of(row, V.ragged_rows, task.scalars[kSequenceRows], task.scalars[kSequences],
                          [&](int s) { return load_integer(task.operands[kRowStarts], s); });
      temperature = load_element<DType::f32>(task.operands[kTemperature].row(0), sequence);
      top_p = load_element<DType::f32>(task.operands[kTopP].row(0), sequence);
      top_k = load_integer(task.operands[kTopK], sequence);
      seed_ = load_integer(task.operands[kSeed], sequence);
      position_ = load_integer(task.operands[kPositions], sequence) + offset;
      if constexpr (V.min_p)
        min_p = load_element<DType::f32>(task.operands[kMinP].row(0), sequence);
      if constexpr (V.penalises) slot = load_integer(task.operands[kSlots], sequence);
      if (static_cast<u32>(slot) >= static_cast<u32>(task.scalars[kSlotCount])) slot = -1;
      if (is_changed()) logits_ = task.operands[kSegments].row(row) + kChangedOffset;
    }
  }

  [[nodiscard]] MPK_DEVICE bool is_changed() const { return V.masks || (V.penalises && slot >= 0); }

  /// A warp applies the penalties and the mask to one segment. A lane stores what it reads later.
  MPK_DEVICE void change(const Descriptor& task, int row, int segment, int lane) const {
    constexpr int kBatch = lesser(V.lane_values, 7);
    const auto load = [&](int operand, int its_row, int column) {
      return load_element<DType::f32>(task.operands[operand].row(its_row), column);
    };
    const bool penalises = V.penalises && slot >= 0;
    Penalties penalties;
    const int sequence = row / greater(V.draft_rows, 1);
    if (penalises)
      penalties = {load(kPenalties, sequence, 0), load(kPenalties, sequence, 1),
                   load(kPenalties, sequence, 2)};
    // Lane i has the draft that is i rows back.
    const int drafts = V.draft_rows > 0 ? row % greater(V.draft_rows, 1) : 0;
    const int draft = lane < drafts ? load_integer(task.operands[kDrafts], row - lane) : -1;
    const int end = lesser(width_, (segment + 1) * segment_width_);
#pragma unroll 1
    for (int first = segment * segment_width_ + lane; first - lane < end; first += 32 * kBatch) {
      float logits[kBatch];
      float biases[kBatch];
      float counts[kBatch];
      int allowed[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int id = lesser(first + 32 * i, end - 1);
        logits[i] = load(kLogits, row, id);
        biases[i] = penalises ? load(kMarks, slot * kMarkRows + kBiasRow, id) : 0;
        counts[i] = penalises ? load(kMarks, slot * kMarkRows + kCountRow, id) : 0;
        allowed[i] =
            V.masks ? load_integer(task.operands[kMask], row * ceil_div(width_, 32) + id / 32) : -1;
      }
#pragma unroll 1
      for (int d = 0; d < drafts; ++d) {
        const int id = __shfl_sync(kAllLanes, draft, d);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) counts[i] += id == first + 32 * i ? 1.0F : 0.0F;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float logit = penalties.apply(logits[i], biases[i], counts[i]);
        if (first + 32 * i >= end) continue;
        store_element<DType::f32>(logits_, first + 32 * i,
                                  (allowed[i] >> lane & 1) != 0 ? logit : -infinity());
      }
    }
  }

  /// Notes that an id was chosen.
  MPK_DEVICE void count(const Descriptor& task, int id) const {
    if (!V.penalises || V.draft_rows > 0 || slot < 0 || id < 0) return;
    char* counts = task.operands[kMarks].row(slot * kMarkRows + kCountRow);
    store_element<DType::f32>(counts, id, load_element<DType::f32>(counts, id) + 1);
  }

  [[nodiscard]] MPK_DEVICE int id_of(int column) const {
    return V.offsets_ids ? offset_id(column, load_element<DType::f32>(offsets_, column)) : column;
  }

  [[nodiscard]] MPK_DEVICE bool draws() const { return V.samples && temperature > 0; }

  [[nodiscard]] MPK_DEVICE float mass(float logit, float largest) const {
    return logit == largest ? 1 : __expf(__fdividef(logit - largest, temperature));
  }

  /// A large noise comes from a small `uniform`, where floats are dense.
  [[nodiscard]] MPK_DEVICE Best draw(float logit, int id) const {
    const auto bits = static_cast<float>(noise_bits(seed_, position_, id_of(id)));
    const float uniform = fminf((bits + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
    return {logit - temperature * __logf(-log1pf(-uniform)), id};
  }

  /// A warp calls `visit(logit, id)` for one segment, with `Batch` loads in flight in each lane.
  template <int Batch, class Visit>
  MPK_DEVICE void for_each(int segment, int lane, Visit visit) const {
    const int end = lesser(width_, (segment + 1) * segment_width_);
#pragma unroll 1
    for (int first = segment * segment_width_ + lane; first < end; first += 32 * Batch) {
      float logits[Batch];
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        logits[i] = first + 32 * i < end ? load_element<V.type>(logits_, first + 32 * i) : 0;
      }
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        if (first + 32 * i < end) visit(logits[i], first + 32 * i);
      }
    }
  }

  float temperature = 0;
  float top_p = 1;
  float min_p = 0;
  int top_k = 0;
  int slot = -1;

 private:
  char* logits_;
  const char* offsets_;
  int width_;
  int segment_width_;
  int seed_ = 0;
  int position_ = 0;
};

}  // namespace mpk::choose
