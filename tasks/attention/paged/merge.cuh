// Where an item's results go. With one split they are the output. With more they are partial, and
// the split that finishes last merges them all, in their own order: nobody waits for it.
#pragma once

#include "tasks/attention/paged/fp8.cuh"
#include "tasks/common/elements.cuh"

namespace mpk::attention {

/// Stores the value at a place of the padded head, unless that is padding.
template <Variant V>
MPK_DEVICE void store_output(char* head, int place, float value) {
  constexpr linear::Padding kPadding = V.padding();
  const int column = kPadding.source(place);
  if (!V.padded() || column >= 0) store_element<V.output>(head, column, value);
}

/// The result of one of an item's queries.
template <Variant V>
class Result {
 public:
  MPK_DEVICE Result(const Descriptor& task, int query)
      : is_output_(V.most_splits == 1 || Item::of(task).splits == 1) {
    const Item item = Item::of(task);
    to_ = is_output_ ? item.output(constant<V>(), task, query)
                     : item.partial(constant<V>(), task, query, item.split);
    if constexpr (V.fp8_cache) value_scale_ = cache_scale(task, kValueScale);
  }

  MPK_DEVICE void store(int column, float sum, float weight) const {
    if constexpr (V.fp8_cache) sum *= value_scale_;
    if (is_output_) {
      store_output<V>(to_, column, weight == 0 ? 0 : __fdividef(sum, weight));
    } else {
      store_element<DType::f32>(to_, column, sum);
    }
  }

  MPK_DEVICE void store_totals(float largest, float weight) const {
    if (is_output_) return;
    ptx::store128(to_ + V.width() * 4, {{__float_as_uint(largest), __float_as_uint(weight), 0, 0}});
  }

 private:
  bool is_output_;
  char* to_;
  float value_scale_ = 1;
};

template <Config C, Variant V>
struct Merge {
  /// All math warps call it, after storing the item's results.
  static MPK_DEVICE void run(const Descriptor& task, Thread me) {
    const Item item = Item::of(task);
    if (item.splits == 1) return;
    Pipeline<C>::sync_math();
    const bool is_last =
        me.index() == 0 && ptx::count_arrival(item.arrivals(constant<V>(), task), item.splits);
    if (!Pipeline<C>::any_math(is_last)) return;
#pragma unroll 1
    for (int query = me.warp; query < item.queries(constant<V>()); query += kMathWarps) {
#pragma unroll
      for (int first = 0; first < V.width(); first += kColumns) {
        merge(item.partial(constant<V>(), task, query, 0), item.splits,
              item.output(constant<V>(), task, query), first, me.lane);
      }
    }
  }

 private:
  static constexpr int kColumns = lesser(V.width(), 32 * 8);  ///< That a warp merges at once.
  /// A lane takes eight dimensions, and the lanes that those leave over take other splits.
  static constexpr int kHeadLanes = V.width() == 96 ? 16 : kColumns / 8;
  static constexpr int kSideBySide = 32 / kHeadLanes;
  static constexpr int kBatch = lesser(4, ceil_div(V.most_splits, kSideBySide));

  static MPK_DEVICE void merge(const char* partials, int splits, char* output, int first_column,
                               int lane) {
    const auto partial = [&](int split) { return partials + split * V.partial_floats() * 4; };
    const int column = first_column + lane % kHeadLanes * 8;
    // The zeros are spelled out: NVRTC 13.0 leaves the rest of a shorter list undefined here.
    const ptx::Bits128 totals = lane < splits ? ptx::load128(partial(lane) + V.width() * 4)
                                              : ptx::Bits128{{__float_as_uint(kNoScore), 0, 0, 0}};
    Eight sum{};
#pragma unroll 1
    for (int first = 0; first < splits; first += kBatch * kSideBySide) {
      const auto split = [&](int i) { return first + i * kSideBySide + lane / kHeadLanes; };
      Eight parts[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const bool exists = split(i) < splits && column < V.width();
        parts[i] = exists ? Eight::load<DType::f32, false>(partial(split(i)), column, 8) : Eight{};
      }
      const float largest = __uint_as_float(totals.word[0]);
      const float factor = ptx::exp2(largest - max_lanes<31>(largest));
      const float share =
          __fdividef(factor, sum_lanes<31>(factor * __uint_as_float(totals.word[1])));
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float scale = __shfl_sync(kAllLanes, share, split(i));
#pragma unroll
        for (int d = 0; d < 8; ++d) sum.at[d] += parts[i].at[d] * scale;
      }
    }
#pragma unroll
    for (float& value : sum.at) value = sum_lanes<32 - kHeadLanes>(value);
    if (lane >= kColumns / 8) return;
    if constexpr (V.padded()) {
#pragma unroll
      for (int d = 0; d < 8; ++d) store_output<V>(output, column + d, sum.at[d]);
    } else {
      sum.store<V.output, false>(output, column, 8);
    }
  }
};

}  // namespace mpk::attention
