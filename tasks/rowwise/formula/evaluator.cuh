// Runs a program on the math warps. Templates unroll its steps, so its values stay in registers.
#pragma once

#include "tasks/pipeline/loader.cuh"
#include "tasks/rowwise/formula/functions.cuh"
#include "tasks/rowwise/formula/params.h"
#include "tasks/rowwise/formula/walk.cuh"

namespace mpk::formula {

/// Combines each of the values over every `Spacing`th thread among `Lanes` neighbours, with kAdd or
/// kMax. All the math threads call it. Past one warp, each value takes `kMathWarps * Spacing`
/// floats of scratch.
template <Config C, int Function, int Lanes, int Spacing = 1, int Count>
MPK_DEVICE void across_lanes(float (&values)[Count], Thread me) {
#pragma unroll
  for (int bit = Spacing; bit < lesser(Lanes, 32); bit *= 2) {
#pragma unroll
    for (float& value : values)
      value = apply<Function>(value, __shfl_xor_sync(kAllLanes, value, bit));
  }
  if constexpr (Lanes > 32) {
    constexpr int kWarps = Lanes / 32;
    const auto shared = [&](int i, int warp) -> float& {
      return Pipeline<C>::scratch()[(i * kMathWarps + warp) * Spacing + me.lane % Spacing];
    };
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (me.lane < Spacing) shared(i, me.warp) = values[i];
    }
    Pipeline<C>::sync_math();
    const int first = me.warp / kWarps * kWarps;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      values[i] = shared(i, first);
#pragma unroll
      for (int w = 1; w < kWarps; ++w) values[i] = apply<Function>(values[i], shared(i, first + w));
    }
    Pipeline<C>::sync_math();
  }
}

/// One thread's part of a row. A thread or a chunk that lies outside its tile computes a place
/// inside it again, so that no branch comes between the loads.
template <Config C, Program P>
class Evaluator {
  static constexpr int kVector = P.vector;
  static constexpr int kChunks = P.chunks;
  static constexpr int kLanes = P.lanes;
  static constexpr int kSteps = P.step_count;
  static constexpr int kTrip = P.trip_columns();
  static constexpr u64 kUniform = P.uniform_steps();
  static constexpr u64 kAll = ~u64{0};
  /// The threads hold the whole row, so it is read once however many reductions it has.
  static constexpr bool kHolds = P.reduces() && kTrip >= P.columns;

 public:
  static constexpr int kResult = kSteps - 1;

  /// On the loader: brings the vectors that it reads into L2.
  template <int Index = 0>
  static MPK_DEVICE void prefetch(const Descriptor& task) {
    if constexpr (Index < P.walk_count) {
      constexpr Walk kWalk = P.walks[Index];
      if constexpr (kWalk.is_vector)
        Loader<C>::prefetch(task.operands[kWalk.operand].row(0), kWalk.width * size_of(kWalk.type));
      prefetch<Index + 1>(task);
    }
  }

  /// Evaluates a tile, and calls `finish(evaluator)` with each trip's results.
  template <class Finish>
  static MPK_DEVICE void run(const Descriptor& task, const Tile tile, Thread me, Finish finish) {
#pragma unroll 1
    for (int first = 0; first < tile.rows; first += kMathThreads / kLanes) {
      Evaluator own(task, tile, first, me);
      if constexpr (kHolds) {
        own.template load<kAll>();
        own.template compute<kAll, true>();
        finish(own);
      } else {
        own.reduce_in_passes();
        // Only a target's index is not needed by the result.
        constexpr u64 kLast = P.reduces() ? P.with_needs(u64{1} << kResult) : kAll;
#pragma unroll 1
        for (own.trip_ = 0; own.trip_ < (P.reduced ? 1 : tile.columns); own.trip_ += kTrip) {
          own.template load<kLast>();
          own.template compute<kLast, false>();
          finish(own);
        }
      }
    }
  }

  /// Takes its place in the first trip over the tile's rows from `first_row` on.
  MPK_DEVICE Evaluator(const Descriptor& task, const Tile& tile, int first_row, Thread me)
      : task_(task),
        me_(me),
        has_row_(first_row + me.index() / kLanes < tile.rows),
        row_(tile.row + lesser(first_row + me.index() / kLanes, tile.rows - 1)),
        first_column_(tile.column),
        columns_(tile.columns) {}

  /// Starts those of a set of steps that are reads.
  template <u64 Set = kAll, int Index = 0>
  MPK_DEVICE void load() {
    if constexpr (Index < kSteps) {
      if constexpr ((Set >> Index & 1) != 0 && P.steps[Index].code == kRead) follow<Index>();
      load<Set, Index + 1>();
    }
  }

  /// Computes the others.
  template <u64 Set = kAll, bool Reduces = false, int Index = 0>
  MPK_DEVICE void compute(float given = 0) {
    if constexpr (Index < kSteps) {
      constexpr Step kStep = P.steps[Index];
      if constexpr ((Set >> Index & 1) == 0) {
      } else if constexpr (kStep.code == kConstant) {
        values_[Index][0] = __int_as_float(kStep.a);
      } else if constexpr (kStep.code == kGiven) {
        values_[Index][0] = given;
      } else if constexpr (kStep.code == kPosition || kStep.code == kGather) {
        follow<Index>();
      } else if constexpr (is_reduction(kStep.code) && Reduces) {
        finish_reduction<Index>(fold<Index>(neutral<Index>()));
      } else if constexpr (is_function(kStep.code)) {
#pragma unroll
        for (int i = 0; i < (is_uniform<Index>() ? 1 : kChunks * kVector); ++i) {
          values_[Index][i] =
              apply_on_device<kStep.code>(value<kStep.a>(i), value<kStep.b>(i), value<kStep.c>(i));
        }
      }
      compute<Set, Reduces, Index + 1>(given);
    }
  }

  /// Calls `visit(row, column, results, first)` for each of its runs inside the tile. `first` is
  /// the run's place among this thread's values.
  template <class Visit>
  MPK_DEVICE void for_each_run(Visit visit) const {
#pragma unroll
    for (int chunk = 0; chunk < (P.reduced ? 1 : kChunks); ++chunk) {
      float results[kVector];
#pragma unroll
      for (int i = 0; i < kVector; ++i) results[i] = value<kResult>(chunk * kVector + i);
      if (has_row_ && (P.reduced ? offset(0) == 0 : has_chunk(chunk)))
        visit(row_, column(chunk), results, chunk * kVector);
    }
  }

  template <Target T>
  MPK_DEVICE void store() const {
    constexpr int kIndex = greater(T.index_step, 0);
    constexpr int kCount = P.reduced ? 1 : kVector;
    constexpr int kAtOnce = T.index_step == kNoStep || is_uniform<kIndex>() ? kCount : 1;
    for_each_run([&](u32 row, u32 column, const float* results, int first) MPK_INLINED {
#pragma unroll
      for (int i = 0; i < kCount; i += kAtOnce) {
        const u32 index = index_from<kIndex, T.walk.indexed.size>(first + i);
        Walker<T.walk>::template store_run<kAtOnce, T.walk.type>(task_.operands[kOutput], row,
                                                                 column + i, index, results + i);
        if constexpr (T.exact) {
          Walker<T.walk>::template store_run<kAtOnce, DType::f32>(task_.operands[kExactOutput], row,
                                                                  column + i, index, results + i);
        }
      }
    });
  }

 private:
  template <int Index>
  static MPK_DEVICE constexpr bool is_uniform() {
    return (kUniform >> Index & 1) != 0;
  }

  template <int Index>
  [[nodiscard]] MPK_DEVICE float value(int i) const {
    return values_[Index][is_uniform<Index>() ? 0 : i];
  }

  [[nodiscard]] MPK_DEVICE int offset(int chunk) const {
    return trip_ + (chunk * kLanes + me_.index() % kLanes) * kVector;
  }
  [[nodiscard]] MPK_DEVICE bool has_chunk(int chunk) const { return offset(chunk) < columns_; }
  [[nodiscard]] MPK_DEVICE u32 column(int chunk) const {
    return first_column_ + (has_chunk(chunk) ? offset(chunk) : 0);
  }

  template <int Index, int Size>
  [[nodiscard]] MPK_DEVICE u32 index_from(int i) const {
    if constexpr (Size == 0) {
      return 0;
    } else {
      return Pipeline<C>::checked_index(task_, __float2int_rz(value<Index>(i)), Size);
    }
  }

  /// Computes a step that has a walk.
  template <int Index>
  MPK_DEVICE void follow() {
    constexpr Step kStep = P.steps[Index];
    using Own = Walker<P.walks[kStep.c]>;
    constexpr int kSize = P.walks[kStep.c].indexed.size;
    constexpr bool kInRuns = kStep.code == kRead || (kSize > 0 && is_uniform<kStep.a>());
    constexpr int kAtOnce = kInRuns && !is_uniform<Index>() ? kVector : 1;
#pragma unroll
    for (int i = 0; i < (is_uniform<Index>() ? 1 : kChunks * kVector); i += kAtOnce) {
      const u32 own = column(i / kVector) + i % kVector;
      if constexpr (kStep.code == kPosition) {
        values_[Index][i] = static_cast<float>(Own::place(row_, own, 0).column);
      } else {
        Own::template load_run<kAtOnce>(task_, row_, own, index_from<kStep.a, kSize>(i),
                                        &values_[Index][i]);
      }
    }
  }

  template <int Index>
  static MPK_DEVICE float neutral() {
    return P.steps[Index].code == kRowSum ? 0 : -infinity();
  }

  /// Takes this trip's values into a reduction.
  template <int Index>
  [[nodiscard]] MPK_DEVICE float fold(float total) const {
    constexpr Step kStep = P.steps[Index];
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      float next = total;
#pragma unroll
      for (int i = chunk * kVector; i < (chunk + 1) * kVector; ++i)
        next = apply<(kStep.code == kRowSum ? kAdd : kMax)>(next, value<kStep.a>(i));
      if (has_chunk(chunk)) total = next;
    }
    return total;
  }

  template <int Index>
  MPK_DEVICE void finish_reduction(float total) {
    constexpr int kFunction = P.steps[Index].code == kRowSum ? kAdd : kMax;
    float totals[] = {total};
    across_lanes<C, kFunction, kLanes>(totals, me_);
    values_[Index][0] = totals[0];
  }

  /// Reads the row once for each reduction.
  template <int Index = 0>
  MPK_DEVICE void reduce_in_passes() {
    if constexpr (Index < kSteps) {
      if constexpr (is_reduction(P.steps[Index].code)) {
        constexpr u64 kSet = P.with_needs(P.arguments(Index));
        float total = neutral<Index>();
#pragma unroll 1
        for (trip_ = 0; trip_ < columns_; trip_ += kTrip) {
          load<kSet>();
          compute<kSet, false>();
          total = fold<Index>(total);
        }
        finish_reduction<Index>(total);
      }
      reduce_in_passes<Index + 1>();
    }
  }

  const Descriptor& task_;
  Thread me_;
  bool has_row_;
  u32 row_;
  int first_column_, columns_;
  int trip_ = 0;  ///< Its first column, within the tile.
  float values_[kSteps][kChunks * kVector];
};

}  // namespace mpk::formula
