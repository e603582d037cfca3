#pragma once

#include "tasks/pipeline/math_only.cuh"
#include "tasks/sampling/choose/tally.cuh"
#include "tasks/sampling/logprobs/params.h"

namespace mpk::logprobs {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  using Best = choose::Best;
  using Tally = choose::Tally;

  /// Thread 0 stores the token's entry, and thread r that of rank r.
  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    const int row = task.tile.row;
    pipe.await_inputs();
    const int count = lesser(load_integer(task.operands[kCounts], row), kMaxTop);
    const Best own = count < 0 ? Best{-infinity(), -1} : entry(task, count, me);
    if (me.index() > kMaxTop) return;
    store_element<DType::f32>(task.operands[kOutput].row(row), me.index(), own.score);
    if (me.index() > 0)
      ptx::store32(task.operands[kIds].row(row * kMaxTop + me.index() - 1), own.id);
  }

 private:
  static MPK_DEVICE Best entry(const Descriptor& task, int count, Thread me) {
    const char* logits = task.operands[kLogits].row(task.tile.row);
    const int width = task.scalars[kWidth];
    choose::Totals<C> total;
    Tally own = sum_up(logits, width, me);
    const float largest = total({.most = own.most}, me).most;
    const float log_sum = __logf(total({own.weight * __expf(own.most - largest)}, me).weight);

    Best result{-infinity(), -1};
    if (me.index() == 0) {
      const int target = V.targets ? load_integer(task.operands[kTargets], task.tile.row) : -1;
      const int token = target >= 0 ? target : load_integer(task.operands[kTokens], task.tile.row);
      if (token >= 0 && token < width) result.score = load_element<V.type>(logits, token);
    }
#pragma unroll 1
    for (int rank = 1; rank <= count; ++rank) {
      const Best winner = total({.best = own.best}, me).best;
      if (winner.id >= width) break;
      if (me.index() == rank) result = winner;
      const Best next = total({.best = successor(logits, width, winner, me)}, me).best;
      if (me.index() == winner.id % kMathThreads) own.best = next;
    }
    return {result.score - largest - log_sum, result.id};
  }

  /// Of this thread's ids. The weight is relative to `most`.
  static MPK_DEVICE Tally sum_up(const char* logits, int width, Thread me) {
    constexpr int kBatch = 32;
    Tally own{.most = -0x1p127F};
#pragma unroll 1
    for (int first = me.index(); first < width; first += kMathThreads * kBatch) {
      float values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int id = first + kMathThreads * i;
        values[i] = id < width ? load_element<V.type>(logits, id) : -infinity();
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) own.best.offer({values[i], first + kMathThreads * i});
      const float most = fmaxf(own.most, own.best.score);
      own.weight *= __expf(own.most - most);
      own.most = most;
#pragma unroll
      for (const float value : values) own.weight += __expf(value - most);
    }
    return own;
  }

  /// All threads search the ids of the winner's thread for the best that comes after it.
  static MPK_DEVICE Best successor(const char* logits, int width, Best winner, Thread me) {
    Best best = Tally().best;
#pragma unroll 4
    for (int id = winner.id % kMathThreads + me.index() * kMathThreads; id < width;
         id += kMathThreads * kMathThreads) {
      const float value = load_element<V.type>(logits, id);
      if (value < winner.score || (value == winner.score && id > winner.id))
        best.offer({value, id});
    }
    return best;
  }
};

}  // namespace mpk::logprobs
