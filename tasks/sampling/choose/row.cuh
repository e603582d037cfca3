// One row of logits, with its settings.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/common/sequences.h"
#include "tasks/sampling/choose/params.h"

namespace mpk::choose {

/// What a pass over some logits finds.
struct Tally {
  float weight = 0;
  float least = infinity();
  float most = -infinity();
  Best best{-infinity(), 0x7fffffff};

  MPK_DEVICE void add(const Tally& other) {
    weight += other.weight;
    least = fminf(least, other.least);
    most = fmaxf(most, other.most);
    best.offer(other.best);
  }

  /// Gives every lane of each group of `Lanes` the group's total.
  template <int Lanes>
  MPK_DEVICE void share() {
#pragma unroll
    for (int bit = 1; bit < Lanes; bit *= 2) {
      const auto swap = [&](auto value) { return __shfl_xor_sync(kAllLanes, value, bit); };
      add({swap(weight), swap(least), swap(most), {swap(best.score), swap(best.id)}});
    }
  }
};

template <Variant V>
class Row {
 public:
  MPK_DEVICE Row(const Descriptor& task, int row)
      : logits_(task.operands[kLogits].row(row)),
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
    }
  }

  [[nodiscard]] MPK_DEVICE bool draws() const { return V.samples && temperature > 0; }

  [[nodiscard]] MPK_DEVICE float mass(float logit, float largest) const {
    return logit == largest ? 1 : __expf(__fdividef(logit - largest, temperature));
  }

  /// A large noise comes from a small `uniform`, where floats are dense.
  [[nodiscard]] MPK_DEVICE Best draw(float logit, int id) const {
    const auto bits = static_cast<float>(noise_bits(seed_, position_, id));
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
  int top_k = 0;

 private:
  const char* logits_;
  int width_;
  int segment_width_;
  int seed_ = 0;
  int position_ = 0;
};

}  // namespace mpk::choose
