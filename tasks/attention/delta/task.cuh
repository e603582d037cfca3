// Both task sets and both shapes of worker use this, on mma.sync. What lies before a run's start is
// loaded and convolved ahead of the event.
#pragma once

#include "tasks/attention/delta/matrix.cuh"
#include "tasks/attention/delta/prepare.cuh"
#include "tasks/pipeline/loader.cuh"

namespace mpk::delta {

template <Config C, Variant V>
struct Task {
  using Pipe = Pipeline<C>;

  /// Nothing is copied into the stages. As scratch, their bytes would shrink the ring for all.
  static MPK_DEVICE void load(Loader<C>& loader, const Descriptor& task) {
    loader.prefetch(task.operands[kGain].row(0), 4 * V.value_size);
    loader.prefetch(task.operands[kLogRate].row(0), 4 * V.heads);
    loader.prefetch(task.operands[kDecayBias].row(0), 4 * V.heads);
    for (int i = 0; i < 2; ++i) Pipe::publish(loader.grant(kStageBytes));
  }

  static MPK_DEVICE void stage(Pipe& pipe, const Descriptor& /*task*/, Thread /*me*/) {
    for (int i = 0; i < 2; ++i) pipe.next_stage(kStageBytes);
  }

  static MPK_DEVICE void compute(Pipe& pipe, const Descriptor& task, Thread /*me*/) {
    const Stage first = pipe.next_stage(kStageBytes);
    const Stage second = pipe.next_stage(kStageBytes);
    const Round round{held<QueriesAndKeys>(first), held<ValuesAndGates>(second)};
    if constexpr (V.waits) pipe.await_inputs();
#pragma unroll 1
    for (int item = task.tile.slice; item < task.scalars[kSequences] * V.heads;
         item += task.tile.depth) {
      const Run run = find_run(constant<V>(), task, item, Memory{task});
      if (run.end == run.start) continue;
      const Thread me = Thread::current();
      Pipe::sync_math();
      if (me.index() == 0) round.second.run = run;
      Pipe::sync_math();
      if (run.start < 0) {
        write_zeros(pipe, task, round.second.run, me);
      } else {
        run_head(pipe, task, round);
      }
    }
    Pipe::done_reading();
    Pipe::arrive(Pipe::control().emptied, first);
    Pipe::arrive(Pipe::control().emptied, second);
  }

 private:
  /// That a warp convolves at once, in the registers that the matrix leaves.
  static constexpr int kGroupTokens = C.wide ? 4 : 2;
  static constexpr int kGroupParts = C.wide ? kParts : 1;

  struct Memory {
    const Descriptor& task;

    [[nodiscard]] MPK_DEVICE int integer(int operand, int row) const {
      return load_integer(task.operands[operand], row);
    }
    static MPK_DEVICE float number(const char* address) { return load_element<V.type>(address, 0); }
    [[nodiscard]] MPK_DEVICE int checked(int index, int count) const {
      return Pipe::checked_index(task, index, count);
    }
  };

  template <class T>
  static MPK_DEVICE T& held(const Stage& stage) {
    Pipe::await_stage(stage);
    return *reinterpret_cast<T*>(mpk_shared_memory +
                                 (stage.address - ptx::shared_address(mpk_shared_memory)));
  }

  /// Four columns of a row of the gate or the output.
  static MPK_DEVICE char* lane_columns(const Operand& rows, const Run& run, int position,
                                       int lane) {
    return rows.row(run.row + position - run.start) + 2 * (run.head * V.value_size + 4 * lane);
  }

  static MPK_DEVICE void write_zeros(const Pipe& pipe, const Descriptor& task, const Run& run,
                                     Thread me) {
    pipe.await_inputs();
#pragma unroll 1
    for (int position = run.start + me.warp; position < run.end; position += kMathWarps) {
      if (4 * me.lane < V.value_size)
        ptx::store64(lane_columns(task.operands[kOutput], run, position, me.lane), 0, 0);
    }
  }

  static MPK_DEVICE void run_head(const Pipe& pipe, const Descriptor& task, const Round& round) {
    const Run& run = round.second.run;
    Matrix<V> matrix;
    if (run.since > 0) matrix.load(task, Thread::current(), run.source, run.head);
    if (run.stores_at(run.since)) {
      pipe.await_inputs();  // An earlier task may still read the slot.
      matrix.store(task, Thread::current(), run.slot, run.head);
    }
#pragma unroll 1
    for (int base = run.since; base < run.end; base += kRoundTokens) {
      // The matrix takes half the registers, so what follows from this is not held.
      const Thread me = Thread::current();
      const int chunks = lesser(ceil_div(run.end - base, kChunk), kRoundChunks);
      prepare(pipe, task, round, me, base, chunks);
      pipe.await_inputs();
      Pipe::sync_math();
      if (me.warp < chunks) solve<V>(round, me.lane, me.warp);
      if (me.warp == kRoundChunks) prefetch(task, run, base + kRoundTokens + me.lane);
      if (me.warp >= kMathWarps / 2) fetch_gates(task, round.second, me, base);
      Pipe::sync_math();
#pragma unroll 1
      for (int chunk = 0; chunk < chunks; ++chunk) {
        const int end = base + (chunk + 1) * kChunk;
        matrix.scan(round, Thread::current(), chunk, end <= run.end);
        store_copies(task, run, matrix, end);
      }
      Pipe::sync_math();
      finish(task, round.second, me, base);
      if (base + kRoundTokens < run.end) Pipe::sync_math();
    }
    keep_inputs(task, run, Thread::current(), run.slot, run.first_kept(), run.end, run.settles);
  }

  static MPK_DEVICE void prepare(const Pipe& pipe, const Descriptor& task, const Round& round,
                                 Thread me, int base, int chunks) {
    const Run& run = round.second.run;
    GateInputs<V> gate_inputs;
    const auto load_gates = [&] {
      pipe.await_inputs();
      gate_inputs.load(task, run, base + me.lane);
    };
    // A narrow worker first does what it can ahead of the event.
    const bool has_gates = me.warp == kMathWarps - 1;
    if (C.wide && has_gates) load_gates();
    constexpr int kGroups = kParts / kGroupParts;  // Of the same tokens.
#pragma unroll 1
    for (int i = me.warp; i < chunks * kChunk / kGroupTokens * kGroups; i += kMathWarps) {
      const int token = i / kGroups * kGroupTokens;
      const int part = i % kGroups;
      if (base + token >= run.end) {
#pragma unroll
        for (int p = 0; p < kGroupParts; ++p) clear<kGroupTokens>(round, me.lane, part + p, token);
        continue;
      }
      if (base + token + kGroupTokens > run.start) pipe.await_inputs();
      Window<V, kGroupTokens> windows[kGroupParts];
#pragma unroll
      for (int p = 0; p < kGroupParts; ++p)
        windows[p].load(task, run, me.lane, part + p, base + token);
#pragma unroll
      for (int p = 0; p < kGroupParts; ++p)
        convolve(task, round, windows[p], me.lane, part + p, token);
    }
    if (!has_gates) return;
    if (!C.wide) load_gates();
    open_gates(gate_inputs, round.second, me.lane, base);
  }

  /// Brings a token's inputs into L2, which holds only part of a long prompt's.
  static MPK_DEVICE void prefetch(const Descriptor& task, const Run& run, int position) {
    constexpr Variant kV = constant<V>();
    if (position < run.start || position >= run.end) return;
#pragma unroll 1
    for (int part = 0; part <= kParts; ++part) {
      const char* first = part < kParts ? part_at(kV, task, run, position, part)
                                        : lane_columns(task.operands[kGate], run, position, 0);
      ptx::prefetch_l2(first);
      ptx::prefetch_l2(first + 2 * kV.size(lesser<int>(part, kValues)) - 1);
    }
  }

  /// Half of the math threads do this, while others solve.
  static MPK_DEVICE void fetch_gates(const Descriptor& task, ValuesAndGates& round, Thread me,
                                     int base) {
    constexpr int kTokens = 4;  // Of a thread, which has 16 bytes of each.
    const Run& run = round.run;
    const int first = me.index() / 16 % (kRoundTokens / kTokens) * kTokens;
    const int piece = me.lane % 16;
    ptx::Bits128 bits[kTokens] = {};
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      const int position = base + first + i;
      if (position >= run.start && position < run.end && 8 * piece < V.value_size)
        bits[i] = ptx::load128(lane_columns(task.operands[kGate], run, position, 2 * piece));
    }
#pragma unroll
    for (int i = 0; i < kTokens; ++i)
      reinterpret_cast<ptx::Bits128*>(round.output_gates[first + i])[piece] = bits[i];
  }

  /// Norms, gates and stores the round's results. A wide worker's warps take all their tokens at
  /// once, whether those are the run's or not.
  static MPK_DEVICE void finish(const Descriptor& task, const ValuesAndGates& round, Thread me,
                                int base) {
    const Run& run = round.run;
    const bool has_columns = 4 * me.lane < V.value_size;
    const ptx::Bits128 gains =
        ptx::load128_cached(task.operands[kGain].row(0) + (has_columns ? 16 * me.lane : 0));
    const float epsilon = __int_as_float(task.scalars[kEpsilon]);
#pragma unroll C.wide ? kRoundTokens / kMathWarps : 1
    for (int i = 0; i < kRoundTokens / kMathWarps; ++i) {
      const int token = i * kMathWarps + me.warp;
      const bool is_new = base + token >= run.start && base + token < run.end;
      if (!C.wide && !is_new) continue;
      u32 pairs[2] = {};
      u32 gate[2];
      float squares = 0;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const int word = 2 * me.lane + c / 2;
        if (has_columns) pairs[c / 2] = reinterpret_cast<const u32*>(round.values[token])[word];
        gate[c / 2] = reinterpret_cast<const u32*>(round.output_gates[token])[word];
        squares += value_of<V.type>(pairs, c) * value_of<V.type>(pairs, c);
      }
      // The results lack the queries' scale, which keeps them further from f16's smallest numbers.
      const float scale =
          rsqrtf(sum_lanes<31>(squares) * (1.0F / V.value_size) + epsilon * V.key_size);
      const auto at = [&](int c) {
        return value_of<V.type>(pairs, c) * scale * __uint_as_float(gains.word[c]) *
               silu(value_of<V.type>(gate, c));
      };
      const u32 low = ptx::make_pair<V.type>(at(0), at(1));
      const u32 high = ptx::make_pair<V.type>(at(2), at(3));
      if (is_new && has_columns)
        ptx::store64(lane_columns(task.operands[kOutput], run, base + token, me.lane), low, high);
    }
  }

  /// The matrix has come to `position`. Its own slot is the last of those that may want it.
  static MPK_DEVICE void store_copies(const Descriptor& task, const Run& run, Matrix<V>& matrix,
                                      int position) {
#pragma unroll 1
    for (int i = 0; i <= V.copies; ++i) {
      if (i < V.copies ? run.save_at[i] != position : !run.stores_at(position)) continue;
      const Thread me = Thread::current();
      const int slot = i < V.copies ? run.save_slots[i] : run.slot;
      matrix.store(task, me, slot, run.head);
      if (i < V.copies)
        keep_inputs(task, run, me, slot, position - (kTaps - 1), position, position);
    }
  }

  /// Puts the inputs from `first` to `end` in a slot's ring, and marks where its matrix `stands`.
  static MPK_DEVICE void keep_inputs(const Descriptor& task, const Run& run, Thread me, int slot,
                                     int first, int end, int stands) {
    constexpr Variant kV = constant<V>();
#pragma unroll 1
    for (int i = me.warp; i < (end - first) * (kParts + 1); i += kMathWarps) {
      const int position = first + i / (kParts + 1);
      const int part = i % (kParts + 1);
      char* to = ring_row(kV, task, slot, run.head, position) + 2 * kV.ring_column(part);
      if (part < kParts && 8 * me.lane < kV.size(part)) {
        ptx::store128(to + 16 * me.lane,
                      ptx::load128(part_at(kV, task, run, position, part) + 16 * me.lane));
      } else if (part == kParts && me.lane < kMarkExtra) {
        ptx::store16(to + 2 * me.lane, ptx::load16(extra_at(kV, task, run, position, me.lane)));
      }
    }
    if (me.index() == 0) {
      store_element<V.type>(ring_row(kV, task, slot, run.head, 0),
                            kV.ring_column(kParts) + kMarkExtra, stands / kChunk % 2);
    }
  }
};

}  // namespace mpk::delta
