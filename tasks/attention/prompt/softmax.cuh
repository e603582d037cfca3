// One warp's running softmax over sixteen queries. A lane has queries lane / 4 and eight more.
#pragma once

#include "tasks/attention/paged/scores.cuh"
#include "tasks/attention/prompt/params.h"

namespace mpk::prompt {

template <Variant V>
class Softmax {
  static constexpr attention::Variant kShape = V.heads.shape;

 public:
  static constexpr int kKeyBlocks = V.tile_keys / 8;
  /// Element [block][2 h + e] is query 8 h + lane / 4, and key 8 block + 2 (lane % 4) + e.
  using Scores = float[kKeyBlocks][4];
  using Weights = ptx::Bits128[kKeyBlocks / 2];

  MPK_DEVICE void start_from_sinks(const Descriptor& task, int first_query, int lane) {
    const Item item = Item::of(task.tile);
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int member = (item.first_query + first_query + 8 * h + lane / 4) % kShape.group;
      const auto sink = attention::Sink::of<V.heads.shape>(task, item.head * kShape.group + member);
      largest_[h] = sink.largest;
      weight_[h] = lane % 4 == 0 ? sink.weight : 0;
    }
  }

  /// Hides the keys that a query does not see, in the tile from `key` on. Few tiles have any.
  static MPK_DEVICE void mask(Scores& scores, const Descriptor& task, int key, int first_query,
                              int lane) {
    const Item item = Item::of(task.tile);
    const int window = task.scalars[attention::kWindow];
    const auto age = [&](u32 query) {
      return item.position +
             static_cast<int>((item.first_query + first_query + query) / kShape.group) - key;
    };
    if (uniform(age(0) >= V.tile_keys - 1 && age(15) < window)) return;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int own = age(8 * h + lane / 4) - lane % 4 * 2;
#pragma unroll
      for (int i = 0; i < 2 * kKeyBlocks; ++i) {
        if (static_cast<u32>(own - i / 2 * 8 - i % 2) >= static_cast<u32>(window))
          scores[i / 2][2 * h + i % 2] = -infinity();
      }
    }
  }

  /// Turns scores into weights, and notes by how much the earlier ones shrink.
  MPK_DEVICE void weigh(Scores& scores) {
    const float scale = attention::score_scale<V.heads.shape>();
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float tops[2] = {scores[0][2 * h], scores[0][2 * h + 1]};
#pragma unroll
      for (int i = 2; i < 2 * kKeyBlocks; ++i)
        tops[i % 2] = fmaxf(tops[i % 2], scores[i / 2][2 * h + i % 2]);
      const float top = fmaxf(largest_[h], max_lanes<3>(fmaxf(tops[0], tops[1])) * scale);
      keep_[h] = ptx::exp2(largest_[h] - top);
      largest_[h] = top;
      weight_[h] *= keep_[h];
#pragma unroll
      for (int i = 0; i < 2 * kKeyBlocks; ++i) {
        float& score = scores[i / 2][2 * h + i % 2];
        score = ptx::exp2(fmaf(score, scale, -top));
        weight_[h] += score;
      }
    }
  }

  static MPK_DEVICE void round(Weights& weights, const Scores& scores) {
#pragma unroll
    for (int i = 0; i < 2 * kKeyBlocks; ++i)
      weights[i / 4].word[i % 4] =
          ptx::make_pair<kShape.type>(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
  }

  template <int Blocks>
  MPK_DEVICE void shrink(float (&sums)[Blocks][4]) const {
#pragma unroll
    for (int i = 0; i < 4 * Blocks; ++i) sums[i / 4][i % 4] *= keep_[i % 4 / 2];
  }

  /// What a query's sums are to be multiplied by, in the end.
  [[nodiscard]] MPK_DEVICE float share(int h) const {
    const float total = sum_lanes<3>(weight_[h]);
    return total == 0 ? 0 : __fdividef(1, total);
  }

 private:
  float largest_[2] = {attention::kNoScore, attention::kNoScore};  ///< In powers of two.
  float weight_[2] = {};                                           ///< Of this lane's keys.
  float keep_[2] = {};
};

}  // namespace mpk::prompt
