// The second phase: all math warps pick one row's id.
#pragma once

#include "tasks/sampling/choose/row.cuh"

namespace mpk::choose {

template <Config C, Variant V>
class Pick {
  using Pipe = Pipeline<C>;

 public:
  /// Likely tokens have neighbouring ids, so neighbouring segments go to different warps.
  MPK_DEVICE Pick(const Descriptor& task, int row, Thread me)
      : row_(task, row),
        me_(me),
        width_(task.scalars[kWidth]),
        segments_(task.tile.columns),
        own_(me.lane * kMathWarps + me.warp) {}

  [[nodiscard]] MPK_DEVICE const Row<V>& row() const { return row_; }

  MPK_DEVICE int run(const char* segments) {
    Tally tally;
    float mass = 0;
    if (own_ < segments_) {
      const ptx::Bits128 bits = ptx::load128(segments + own_ * sizeof(Segment));
      tally.most = __uint_as_float(bits.word[0]);
      mass = __uint_as_float(bits.word[1]);
      tally.best = {__uint_as_float(bits.word[2]), static_cast<int>(bits.word[3])};
    }
    own_largest_ = tally.most;
    if constexpr (V.samples) Pipe::scratch()[own_] = own_largest_;
    tally = total(tally);
    largest_ = tally.most;
    if (!(fabsf(largest_) < infinity())) return kNoChoice;
    const bool by_count = row_.top_k > 0 && row_.top_k < width_;
    const bool by_mass = row_.top_p < 1;
    if (!row_.draws() || !(by_count || by_mass || row_.min_p > 0)) return tally.best.id;

    float least = -infinity();  // The smallest logit that may be drawn.
                                // One loop for both, since a cut is much code.
#pragma unroll 1
    for (int pass = by_count ? 0 : 1; pass < (by_mass ? 2 : 1); ++pass) {
      float low = 0;
      float target = 0;
      if (pass == 0) {
        low = kth_largest_segment();
        target = static_cast<float>(row_.top_k);
      } else {
        // All logits below this together weigh less than what top-p leaves out.
        const float bound =
            largest_ -
            row_.temperature * __logf(__fdividef(2.0F * width_, 1 - fmaxf(row_.top_p, 0)));
        low = fmaxf(least, bound);
        target = row_.top_p;
        if (!by_count) target *= total({mass * row_.mass(own_largest_, largest_)}).weight;
      }
      least = cut(low, target, pass == 1, pass == 1 && by_count, least);
    }
    if (row_.min_p > 0)
      least = fmaxf(least, largest_ + row_.temperature * fminf(__logf(row_.min_p), 0));
    Tally draw;
    for_each_reaching<2>(least, [&](float logit, int id) {
      if (logit >= least) draw.best.offer(row_.draw(logit, id));
    });
    return total(draw).best.id;
  }

 private:
  MPK_DEVICE Tally total(const Tally& tally) { return totals_(tally, me_); }

  /// At least top-k logits reach it. It is -inf where there are fewer segments than that.
  MPK_DEVICE float kth_largest_segment() {
    if (row_.top_k > segments_) return -infinity();
    int above = 0;
#pragma unroll 8
    for (int s = 0; s < kMaxSegments; ++s) above += Pipe::scratch()[s] > own_largest_ ? 1 : 0;
    return total({.least = above < row_.top_k ? own_largest_ : infinity()}).least;
  }

  /// Visits the segments whose largest logit reaches `pivot`.
  template <int Batch, class Visit>
  MPK_DEVICE void for_each_reaching(float pivot, Visit visit) const {
    u32 lanes = __ballot_sync(kAllLanes, own_ < segments_ && own_largest_ >= pivot);
    for (; lanes != 0; lanes &= lanes - 1) {
      const int segment = (__ffs(static_cast<int>(lanes)) - 1) * kMathWarps + me_.warp;
      row_.template for_each<Batch>(segment, me_.lane, visit);
    }
  }

  /// The count or the mass of the logits that reach `pivot`, the least of them, and the most of
  /// the others.
  MPK_DEVICE Tally survey(float pivot, bool by_mass) {
    Tally tally;
    if (own_largest_ < pivot) tally.most = own_largest_;
    for_each_reaching<V.lane_values>(pivot, [&](float logit, int /*id*/) {
      if (logit >= pivot) {
        tally.weight += by_mass ? row_.mass(logit, largest_) : 1;
        tally.least = fminf(tally.least, logit);
      } else {
        tally.most = fmaxf(tally.most, logit);
      }
    });
    return total(tally);
  }

  /// The largest logit, from `low` up, such that those that reach it weigh `target` or more. Each
  /// pass halves the floats that remain, so there are at most 32. If `is_share`, the target is a
  /// share of what the logits from `base` up weigh, which a first pass finds.
  MPK_DEVICE float cut(float low, float target, bool by_mass, bool is_share, float base) {
    // From a float's bits to an integer of the same order, and back.
    const auto flip = [](int bits) { return bits < 0 ? -(bits & 0x7fffffff) : bits; };
    const auto unflip = [](int rank) {
      return rank < 0 ? -rank | static_cast<int>(0x80000000U) : rank;
    };
#pragma unroll 1
    for (float high = largest_; low < high; is_share = false) {
      const i64 ranks = i64{flip(__float_as_int(low))} + flip(__float_as_int(high));
      const Tally tally = survey(
          is_share ? base : __int_as_float(unflip(static_cast<int>((ranks + 1) >> 1))), by_mass);
      if (is_share) {
        target *= tally.weight;
      } else if (tally.weight >= target) {
        low = tally.least;
      } else {
        high = tally.most;
      }
    }
    return low;
  }

  Row<V> row_;
  Thread me_;
  int width_;
  int segments_;
  int own_;  ///< This thread's segment.
  float own_largest_ = 0;
  float largest_ = 0;
  Totals<C> totals_;
};

}  // namespace mpk::choose
