// The math warps' part of an item. The stages are its queries, and then keys and values in turn.
#pragma once

#include "tasks/attention/prompt/products.cuh"

namespace mpk::prompt {

template <Config C, Variant V>
class Math {
  using Pipe = Pipeline<C>;
  using Own = Products<C, V>;
  static constexpr attention::Variant kShape = V.heads.shape;

 public:
  MPK_DEVICE Math(Pipe& pipe, const Descriptor& task, Thread me)
      : pipe_(pipe), task_(task), me_(me) {}

  MPK_DEVICE void run() {
    if constexpr (kShape.sinks != kAbsent)
      softmax_.start_from_sinks(task_, first_query(me_), me_.lane);
#pragma unroll
    for (int block = 0; block < kShape.blocks(); ++block) {
      const Stage stage = next_stage(V.query_stage_bytes());
      constexpr int kOwnBlocks = V.splits_scores() ? Own::kSumBlocks / 8 : kShape.blocks();
      if (!V.splits_scores() || block / kOwnBlocks == slice()) {
        products_.take_queries(stage.address, block % kOwnBlocks, first_query(me_),
                               item().first_line(constant<V>()), me_.lane);
      }
      Pipe::done_reading();
      release(stage);
    }
    const int first = uniform(item().first_tile_key(constant<V>()));
    const int end = uniform(item().end_key);
    if constexpr (Own::kWgmma) {
      if (first < end) run_overlapped(first);
    } else {
#pragma unroll 1
      for (int key = first; key < end; key += V.tile_keys) add_tile(key);
    }
    store();
  }

 private:
  static constexpr int kSliceWarps = kMathWarps / V.slices();

  [[nodiscard]] MPK_DEVICE int slice() const {
    return V.slices() == 1 ? 0 : me_.warp / kSliceWarps;
  }
  [[nodiscard]] MPK_DEVICE Item item() const { return Item::of(task_.tile); }
  static MPK_DEVICE int first_query(Thread me) { return me.warp % kSliceWarps * 16; }
  [[nodiscard]] MPK_DEVICE int first_chunk() const {
    return kShape.width() == 96 ? uniform(item().head) % 2 * 4 : 0;
  }
  /// Of the stage's chunks, that this warp sums.
  [[nodiscard]] MPK_DEVICE int first_sum() const { return slice() * Own::kSumBlocks; }

  MPK_DEVICE Stage next_stage(u32 bytes = V.stage_bytes()) {
    const Stage stage = pipe_.next_stage(bytes);
    Pipe::await_staged(stage);
    return stage;
  }
  static MPK_DEVICE void release(Turn<kStageSlots> stage) {
    Pipe::arrive(Pipe::control().emptied, stage);
  }

  MPK_DEVICE Stage next_keys() {
    const Stage keys = next_stage();
    if constexpr (kShape.fp8_cache) widen(keys);
    return keys;
  }

  /// WGMMA reads 16-bit keys and values from the ring. So the warps widen the keys of an FP8 cache
  /// in place, and its values into the next stage.
  MPK_DEVICE void widen(const Stage& keys) const {
    static_assert(4 * V.stage_bytes() <= C.ring_bytes, "it holds three stages at once");
    const Stage values = Pipe(pipe_).next_stage(V.stage_bytes());
    Pipe::await_staged(values);
#pragma unroll 2
    for (u32 own = Thread::current().index() * 16; own < V.stage_bytes();
         own += kMathThreads * 16) {
      const ptx::Bits128 pairs = ptx::load_shared128(keys.address + own);
      ptx::store_shared128(keys.address + own, attention::keys_in<V.heads.shape>(pairs));
      ptx::store_shared128(values.address + own, attention::values_in<V.heads.shape>(pairs));
    }
    if constexpr (C.bulk_copy) ptx::fence_async_shared();
    Pipe::sync_math();
  }

  MPK_DEVICE void score(const Stage& keys) {
    if constexpr (V.splits_scores()) {
      products_.score(scores_, keys.address + first_sum() / 8 * V.block_bytes(), 0, me_.lane);
      add_up_scores(keys.address);
    } else {
      products_.score(scores_, uniform(keys.address), first_chunk(), me_.lane);
    }
  }

  /// The parts meet in the stage of their keys, since a wide worker has no scratch to spare.
  MPK_DEVICE void add_up_scores(u32 stage) {
    constexpr int kOwn = 4 * Softmax<V>::kKeyBlocks;
    static_assert(kOwn * kMathThreads * 4 <= V.stage_bytes());
    const auto place = [&](int of_slice, int i) {
      const int warp = of_slice * kSliceWarps + me_.warp % kSliceWarps;
      return stage + (i * kMathThreads + warp * 32 + me_.lane) * 4;
    };
    Pipe::sync_math();
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      ptx::store_shared32(place(slice(), i), __float_as_uint(scores_[i / 4][i % 4]));
    Pipe::sync_math();
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      float sum = 0;
#pragma unroll
      for (int s = 0; s < V.slices(); ++s) sum += __uint_as_float(ptx::load_shared<4>(place(s, i)));
      scores_[i / 4][i % 4] = sum;
    }
  }

  MPK_DEVICE void add(const Stage& values) {
    Own::add(sums_, weights_, uniform(values.address) + first_sum() / 8 * V.block_bytes(),
             me_.lane);
  }
  MPK_DEVICE void weigh(int key) {
    const Thread me = Thread::current();  // No register is left for it.
    Softmax<V>::mask(scores_, task_, key, first_query(me), me.lane);
    softmax_.weigh(scores_);
  }

  MPK_DEVICE void add_tile(int key) {
    const Stage keys = next_keys();
    score(keys);
    Pipe::done_reading();
    release(keys);
    weigh(key);
    softmax_.shrink(sums_);
    Softmax<V>::round(weights_, scores_);
    const Stage values = next_stage();
    add(values);
    Pipe::done_reading();
    release(values);
  }

  /// A tile's softmax runs during the second product of the tile before.
  MPK_DEVICE void run_overlapped(int key) {
    const Stage first_keys = next_keys();
    score(first_keys);
    ptx::wgmma_wait<0>();
    ptx::pin(scores_);
    release(first_keys);
    weigh(key);
    round_weights();
    Stage values = next_stage();
#pragma unroll 1
    while (uniform(key + V.tile_keys < item().end_key)) {
      key += V.tile_keys;
      const Stage keys = next_keys();
      score(keys);
      add(values);
      ptx::wgmma_wait<1>();
      ptx::pin(scores_);
      release(keys);
      weigh(key);
      ptx::pin(scores_);
      // This wait also keeps the assembler from moving the next one ahead of the softmax.
      values = next_stage();
      finish_adding({values.number - 2});
      softmax_.shrink(sums_);
      round_weights();
    }
    add(values);
    finish_adding(values);
  }

  MPK_DEVICE void round_weights() {
    Softmax<V>::round(weights_, scores_);
    ptx::pin(weights_);
    ptx::pin(sums_);
  }

  MPK_DEVICE void finish_adding(Turn<kStageSlots> values) {
    ptx::wgmma_wait<0>();
    ptx::pin(sums_);
    release(values);
  }

  MPK_DEVICE void store() const {
    const Item own = item();
    const Thread me = Thread::current();
    const int lane = me.lane;
    const Operand output = task_.operands[attention::kOutput];
    const int first_place = 8 * (first_sum() - first_chunk());
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int query = first_query(me) + 8 * h + lane / 4;
      float share = softmax_.share(h);
      if constexpr (kShape.fp8_cache)
        share *= attention::cache_scale(task_, attention::kValueScale);
      const auto exists = [&](int place) {
        return query < own.queries && place >= 0 && place < kShape.width();
      };
      if constexpr (V.stores_chunks()) {
#pragma unroll
        for (int block = 0; block < Own::kSumBlocks; block += 4) {
          ptx::Bits128 words;
#pragma unroll
          for (int i = 0; i < 4; ++i)
            words.word[i] = ptx::make_pair<kShape.output>(sums_[block + i][2 * h] * share,
                                                          sums_[block + i][2 * h + 1] * share);
          words = transpose_quad(words, lane);
          const int place = first_place + 8 * (block + lane % 4);
          if (exists(place)) ptx::store128(own.output(constant<V>(), output, query, place), words);
        }
      } else {
        char* head = own.output(constant<V>(), output, query, 0);
#pragma unroll
        for (int i = 0; i < 2 * Own::kSumBlocks; ++i) {
          const int place = first_place + i / 2 * 8 + lane % 4 * 2 + i % 2;
          const int dimension =
              exists(place) ? constant<V.heads.shape>().padding().source(place) : -1;
          if (dimension >= 0)
            store_element<kShape.output>(head, dimension, sums_[i / 2][2 * h + i % 2] * share);
        }
      }
    }
  }

  /// Word i of lane t of a quad becomes word t of lane i.
  static MPK_DEVICE ptx::Bits128 transpose_quad(ptx::Bits128 v, int lane) {
#pragma unroll
    for (int bit = 1; bit <= 2; ++bit) {
#pragma unroll
      for (int low = 0; low < 4; ++low) {
        if ((low & bit) != 0) continue;
        const bool upper = (lane & bit) != 0;
        const u32 theirs = __shfl_xor_sync(kAllLanes, upper ? v.word[low] : v.word[low + bit], bit);
        v.word[low] = upper ? theirs : v.word[low];
        v.word[low + bit] = upper ? v.word[low + bit] : theirs;
      }
    }
    return v;
  }

  Pipe& pipe_;
  const Descriptor& task_;
  Thread me_;
  Own products_;
  Softmax<V> softmax_;
  Softmax<V>::Scores scores_;
  Softmax<V>::Weights weights_;
  Own::Sums sums_ = {};
};

}  // namespace mpk::prompt
