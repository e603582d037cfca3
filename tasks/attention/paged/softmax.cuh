// One warp's running softmax over eight queries, on mma.sync.
//
// Both products are transposed, with the queries as the narrow operand: scores are keys x queries,
// and sums are dimensions x queries. A lane holds queries 2 (lane % 4) and the next.
#pragma once

#include "tasks/attention/paged/scores.cuh"
#include "tasks/ptx/mma.cuh"

namespace mpk::attention {

template <Variant V>
class Softmax {
 public:
  /// Of the head, or of this warp's slice of it.
  static constexpr int kSteps = V.width() / 16 / (V.sliced() ? kMathWarps : 1);
  static constexpr int kSumSteps = V.width() / 16 / V.sum_slices();

  MPK_DEVICE Softmax(const Item& item, int first_query, int window, Thread me)
      : lane_(me.lane),
        window_(window),
        first_chunk_(V.sliced() ? me.warp * 2 * kSteps : constant<V>().first_chunk(item.head)) {
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int row =
          V.sequence_rows == 1 ? 0 : (item.first_query + first_query + query(e)) / V.group;
      position_[e] = item.position + row;
    }
  }

  [[nodiscard]] MPK_DEVICE int query(int e) const { return lane_ % 4 * 2 + e; }

  /// Of the warps and splits whose totals are added up for a query, one calls this first.
  MPK_DEVICE void start_from_sinks(const Descriptor& task, int first_query) {
    const Item item = Item::of(task);
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      const int member = (item.first_query + first_query + query(e)) % V.group;
      const Sink sink = Sink::of<V>(task, item.head * V.group + member);
      largest[e] = sink.largest;
      weight[e] = lane_ < 4 ? sink.weight : 0;
    }
  }

  MPK_DEVICE void take_queries(u32 stage) {
    const int first = V.sliced() ? first_chunk_ : 0;
#pragma unroll
    for (int i = 0; i < kSteps / 2; ++i) {
      queries_[i] = ptx::load_matrices(
          stage + linear::block_offset(kWarpQueries, lane_ % 8, first + 4 * i + lane_ / 8));
    }
  }

  /// Adds the keys in lines [line, line + 16) of a stage. They are tokens from `first_key` on, and
  /// only `count` of them exist: the other lines hold any bits.
  MPK_DEVICE void add(u32 stage, int line, int first_key, int count, int slice) {
    // A line's swizzle does not depend on its multiple of eight.
    stage = ptx::opaque(stage + line * linear::kLineBytes);
    // The largest head leaves no registers for what follows from the lane.
    if constexpr (V.width() > 128) lane_ = static_cast<int>(ptx::opaque(lane_) % 32);
    float scores[4];
    score(scores, stage);
    float keep[2];
#pragma unroll
    for (int e = 0; e < 2; ++e) keep[e] = weigh(scores[e], scores[e + 2], e, first_key, count);
    const u32 weights[] = {ptx::transpose_matrix(ptx::make_pair<V.type>(scores[0], scores[1])),
                           ptx::transpose_matrix(ptx::make_pair<V.type>(scores[2], scores[3]))};
    // A weight of zero would not cancel a NaN.
    const auto mask = [&](int key) {
      return (key < count ? 0xffffU : 0) | (key + 1 < count ? 0xffff0000U : 0);
    };
    const u32 masks[] = {mask(query(0)), mask(query(0) + 8)};
#pragma unroll
    for (int step = 0; step < kSumSteps; ++step) {
      ptx::Bits128 values = values_in<V>(ptx::load_matrices_transposed(
          stage + V.value_offset() + slice * (kSumSteps / 4) * V.block_bytes() +
          linear::block_offset(V.stage_tokens(), lane_ / 16 * 8 + lane_ % 8,
                               first_chunk_ + 2 * step + lane_ / 8 % 2)));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        values.word[i] &= masks[i / 2];
        sums[step][i] *= keep[i % 2];
      }
      ptx::mma<V.type>(sums[step], values, weights[0], weights[1]);
    }
  }

  /// The same for a sliced head, whose stage has eight keys. They fill half of each MMA's wide
  /// operand, and zeros the rest. `add_up(scores)` sums two values of each lane over the warps.
  template <class AddUp>
  MPK_DEVICE void add_slice(u32 stage, int first_key, int count, AddUp add_up) {
    const auto chunks_from = [&](int step) {
      return stage +
             linear::block_offset(V.stage_tokens(), lane_ % 8, first_chunk_ + 2 * step + lane_ / 8);
    };
    float chains[2][4] = {};
#pragma unroll
    for (int i = 0; i < kSteps / 2; ++i) {
      const ptx::Bits128 keys = keys_in<V>(ptx::load_matrices(chunks_from(2 * i)));
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        ptx::mma<V.type>(chains[h], {{keys.word[2 * h], 0, keys.word[2 * h + 1], 0}},
                         queries_[i].word[2 * h], queries_[i].word[2 * h + 1]);
      }
    }
    float scores[2] = {chains[0][0] + chains[1][0], chains[0][1] + chains[1][1]};
    add_up(scores);
    float keep[2];
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      scores[e] *= score_scale<V>();
      float absent = 0;
      keep[e] = weigh(scores[e], absent, e, first_key, lesser(count, V.stage_tokens()));
    }
    const u32 weights = ptx::transpose_matrix(ptx::make_pair<V.type>(scores[0], scores[1]));
    const u32 mask = query(1) < count ? ~0U : query(0) < count ? 0xffffU : 0;
#pragma unroll
    for (int step = 0; step < kSteps; step += 2) {
      const ptx::Bits128 values =
          values_in<V>(ptx::load_matrices_transposed(V.value_offset() + chunks_from(step)));
#pragma unroll
      for (int h = 0; h < 2; ++h) {
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[step + h][i] *= keep[i % 2];
        ptx::mma<V.type>(sums[step + h],
                         {{values.word[2 * h] & mask, values.word[2 * h + 1] & mask, 0, 0}},
                         weights, 0);
      }
    }
  }

  /// Until this, each lane holds the weight of its own keys only.
  MPK_DEVICE void finish() {
#pragma unroll
    for (float& own : weight) own = sum_lanes<28>(own);
  }

  /// Element [step][2 h + e] is dimension 16 step + 8 h + lane / 4 of query(e).
  float sums[kSumSteps][4] = {};
  float largest[2] = {kNoScore, kNoScore};
  float weight[2] = {};

 private:
  MPK_DEVICE void score(float (&scores)[4], u32 keys) const {
    float chains[2][4] = {};  // Two hide each other's latency.
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const ptx::Bits128 tile =
          ptx::load_matrices(keys + linear::block_offset(V.stage_tokens(), lane_ % 16,
                                                         first_chunk_ + 2 * step + lane_ / 16));
      const u32* words = queries_[step / 2].word + step % 2 * 2;
      ptx::mma<V.type>(chains[step % 2], keys_in<V>(tile), words[0], words[1]);
    }
    const float scale = score_scale<V>();
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] = (chains[0][i] + chains[1][i]) * scale;
  }

  /// Turns the scores of this lane's two keys for query(e) into weights, and returns the factor by
  /// which the query's earlier weights shrink.
  MPK_DEVICE float weigh(float& first, float& second, int e, int first_key, int count) {
    const auto sees = [&](int key) {
      return key < count && constant<V>().sees(position_[e], first_key + key, window_);
    };
    if (!sees(lane_ / 4)) first = -infinity();
    if (!sees(lane_ / 4 + 8)) second = -infinity();
    const float top = fmaxf(largest[e], max_lanes<28>(fmaxf(first, second)));
    const float keep = ptx::exp2(largest[e] - top);
    largest[e] = top;
    first = ptx::exp2(first - top);
    second = ptx::exp2(second - top);
    weight[e] = weight[e] * keep + first + second;
    return keep;
  }

  int lane_;
  u32 window_;
  int first_chunk_;
  int position_[2];
  ptx::Bits128 queries_[kSteps / 2] = {};
};

}  // namespace mpk::attention
