// A warp's 16 rows of a head's matrix, which has a row for each value and a column for each key.
// They stay in its accumulators from a run's first chunk to its last.
#pragma once

#include "tasks/attention/delta/round.cuh"

namespace mpk::delta {

template <Variant V>
class Matrix {
  using Block = Sums<V.type>;
  static constexpr int kBlocks = V.key_size / 16;

 public:
  MPK_DEVICE void load(const Descriptor& task, Thread me, int slot, int head) {
    for_each_pair(task, me, slot, head, [](char* address, float& low, float& high) {
      u32 words[2];
      ptx::load_bytes<8>(words, address);
      low = __uint_as_float(words[0]);
      high = __uint_as_float(words[1]);
    });
  }

  MPK_DEVICE void store(const Descriptor& task, Thread me, int slot, int head) {
    for_each_pair(task, me, slot, head, [](char* address, float low, float high) {
      ptx::store64(address, __float_as_uint(low), __float_as_uint(high));
    });
  }

  /// Replaces the warp's columns of a chunk's values with its results. If the chunk `is_whole`, the
  /// matrix moves to its end.
  MPK_DEVICE void scan(const Round& round, Thread me, int chunk, bool is_whole) {
    if (!has_rows(me)) return;
    const ValuesAndGates& gates = round.second;
    const int first = chunk * kChunk;
    const auto of_token = [&](const float* factors, int i) {
      return factors[first + Block::column(me.lane, i)];
    };
    const auto columns = [&](const char* rows, int pitch) {
      return ptx::load_matrices(as_columns(rows, pitch, me.lane));
    };
    const u32 keys = as_columns(round.row(kKeys, first), kPitch, me.lane);
    Block errors;
    Block results;
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) {
      const ptx::Bits128 a = blocks_[b].rounded();
      errors.add_product(a, ptx::load_matrices(keys + 32 * b));
      results.add_product(a, ptx::load_matrices(keys - sizeof(PartRows) + 32 * b));
    }
    char* own = round.row(kValues, first) + 32 * me.warp;
    const ptx::Bits128 values = ptx::load_matrices_transposed(as_columns(own, kPitch, me.lane));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float value = i % 2 == 0 ? ptx::low_half<V.type>(values.word[i / 2])
                                     : ptx::high_half<V.type>(values.word[i / 2]);
      errors[i] = value - of_token(gates.decays, i) * errors[i];
      results[i] *= of_token(gates.spoiled, i);
    }
    Block updates;
    updates.add_product(errors.rounded(), columns(gates.solution[chunk][0], kSquarePitch));
    results.add_product(updates.rounded(), columns(gates.scores[chunk][0], kSquarePitch));
    const ptx::Bits128 pairs = results.rounded();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      reinterpret_cast<u32*>(own + (i / 2 * 8 + me.lane / 4) * kPitch)[i % 2 * 4 + me.lane % 4] =
          ptx::transpose_matrix(pairs.word[i]);
    }
    if (!is_whole) return;
#pragma unroll
    for (int i = 0; i < 8; ++i) updates[i] *= of_token(gates.remaining, i);
    const ptx::Bits128 a = updates.rounded();
    const u32 key_rows = as_rows(round.row(kKeys, first), kPitch, me.lane);
    const float decay = gates.spoiled[first + kChunk - 1];
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) {
#pragma unroll
      for (int i = 0; i < 8; ++i) blocks_[b][i] *= decay;
      blocks_[b].add_product(a, ptx::load_matrices_transposed(key_rows + 32 * b));
    }
  }

 private:
  static MPK_DEVICE bool has_rows(Thread me) { return 16 * me.warp < V.value_size; }

  template <class Visit>
  MPK_DEVICE void for_each_pair(const Descriptor& task, Thread me, int slot, int head,
                                Visit visit) {
    if (!has_rows(me)) return;
    const int row = (slot * V.heads + head) * V.value_size + 16 * me.warp;
#pragma unroll
    for (int i = 0; i < 8 * kBlocks; i += 2) {
      visit(task.operands[kMatrices].row(row + Block::row(me.lane, i % 8)) +
                4 * (i / 8 * 16 + Block::column(me.lane, i % 8)),
            blocks_[i / 8][i % 8], blocks_[i / 8][i % 8 + 1]);
    }
  }

  Block blocks_[kBlocks];
};

}  // namespace mpk::delta
