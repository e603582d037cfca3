// With few rows, the warpgroups and folds hold parts of each sum. They meet in scratch, and then
// the threads share out the results, whose addresses they worked out while the task waited.
#pragma once

#include "tasks/gemm/linear/epilogue.cuh"
#include "tasks/gemm/linear/product.cuh"
#include "tasks/pipeline/mailbox.cuh"

namespace mpk::linear {

template <Config C, Variant V>
class Epilogue<true, C, V> {
  using Pipe = Pipeline<C>;
  static constexpr bool kWgmma =
      method_of(C.task_set, V) != Method::warp && method_of(C.task_set, V) != Method::warp_narrow;
  static constexpr int kSides = V.gated ? 2 : 1;
  static constexpr u32 kColumns = V.weight_rows / kSides;
  static constexpr int kOwn = ceil_div<int>(kColumns * V.batch_tile, kMathThreads);
  /// The addresses of more would not fit in the registers beside the sums.
  static constexpr bool kPrepares = kOwn <= 4;
  /// Warpgroups that take turns with many rows add their sums up in one place, to save scratch.
  static constexpr int kGroups = V.takes_turns ? 1 : 2;

  struct Result {
    bool exists;
    u32 row, line;
    char* output;
    char* exact;
    float bias[kSides];
    float residual;
  };

 public:
  MPK_DEVICE Epilogue(const Pipe& pipe, const Descriptor& task, Thread me)
      : pipe_(pipe),
        task_(task),
        me_(me),
        scale_(task),
        rows_(kWgmma ? task.tile.rows : V.batch_tile) {
    if constexpr (kPrepares) prepare();
  }

  MPK_DEVICE void run(const Sums<V>& sums, float squares) {
    if (V.norms_sums() && me_.index() % 128 < V.batch_tile)
      shared_squares(me_.warp / 4, me_.index() % 128) = squares;
    if (kGroups == 2 || me_.warp >= 4) share<false>(sums);
    if constexpr (kGroups == 1) {
      Pipe::sync_math();
      if (me_.warp < 4) share<true>(sums);
    }
    if constexpr (!kPrepares) prepare();
    Pipe::sync_math();
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const Result& result = results_[i];
      if (!result.exists) continue;
      const float scale =
          V.norms_sums() ? scale_(shared_squares(0, result.row) + shared_squares(1, result.row))
                         : 1;
      const auto side = [&](int s) {
        return gather(result.row, result.line + s * kRowGroup) * scale + result.bias[s];
      };
      float residual = result.residual;
      if (V.polls && V.residual != kAbsent && isnan(residual)) {
        pipe_.await_inputs();
        residual = load_residual(ptx::opaque(me_.index()) + i * kMathThreads);
      }
      const float value = finish<V>(side(0), side(kSides - 1), residual);
      store_element<V.output>(result.output, 0, value);
      if constexpr (V.exact_output) store_element<DType::f32>(result.exact, 0, value);
    }
  }

 private:
  MPK_DEVICE void prepare() {
    const Tile tile = task_.tile;
    const u32 own = kPrepares ? me_.index() : ptx::opaque(me_.index());
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      Result& result = results_[i];
      const u32 index = own + i * kMathThreads;
      result.row = index / kColumns;
      result.line = packed_row(static_cast<int>(index % kColumns),
                               V.gated ? Interleave::gate : Interleave::none);
      const int column =
          static_cast<int>(static_cast<u32>(tile.column) / kSides + index % kColumns);
      result.exists =
          result.row < tile.rows && result.line < tile.columns && column < task_.scalars[kWidth];
      const u32 row = output_row<V>(task_, result.row);
      const auto address = [&](int operand, DType type, int shift) {
        return task_.operands[operand].row(row) + i64{column + shift} * size_of(type);
      };
      result.output = address(kOutput, V.output, tile.slice * task_.scalars[kSliceStride]);
      if constexpr (V.exact_output) result.exact = address(kExactOutput, DType::f32, 0);
#pragma unroll
      for (int side = 0; side < (V.bias ? kSides : 0); ++side) {
        const int line = tile.column + result.line + side * kRowGroup;
        if (result.exists)
          result.bias[side] = load_element<DType::f32>(task_.operands[kBias].row(0), line);
      }
    }
    if constexpr (V.residual != kAbsent) {
      if constexpr (!V.polls) pipe_.await_inputs();
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        if (results_[i].exists) results_[i].residual = load_residual(own + i * kMathThreads);
      }
    }
  }

  [[nodiscard]] MPK_DEVICE float load_residual(u32 index) const {
    if constexpr (V.residual == kAbsent) {
      return 0;
    } else {
      const u32 column = static_cast<u32>(task_.tile.column) / kSides + index % kColumns;
      const char* address = task_.operands[kResidual].row(output_row<V>(task_, index / kColumns)) +
                            u64{column} * size_of(V.residual);
      return V.polls ? poll_element<V.residual>(address) : load_element<V.residual>(address, 0);
    }
  }

  static MPK_DEVICE float& partial(u32 group, u32 row, u32 line) {
    return Pipe::scratch()[(group * V.batch_tile + row) * V.partial_pitch() + line];
  }
  static MPK_DEVICE float& shared_squares(u32 group, u32 row) {
    return partial(0, row, V.partial_pitch() - 1 - group);
  }

  /// Writes the diagonal of this thread's accumulators to scratch. On WGMMA the count of rows is
  /// no constant, since the assembler never frees the register of a result that nothing reads.
  template <bool Adds>
  MPK_DEVICE void share(const Sums<V>& sums) const {
#pragma unroll
    for (int i = 0; i < V.mma_tiles() * V.mma_blocks() * 4; ++i) {
      const int tile = i / 4 / V.mma_blocks();
      const int block = i / 4 % V.mma_blocks();
      const u32 line = first_weight_line<V>(me_, tile) + i % 4 / 2 * 8 + me_.lane / 4;
      const u32 fold = V.fold() > 1 ? line / V.weight_rows : 0;
      const u32 row =
          first_input_line<V>(me_) + block * 8 + me_.lane % 4 * 2 + i % 2 - fold * V.batch_tile;
      if (row >= rows_) continue;
      float& own = partial(me_.warp / 4 % kGroups, row, line);
      own = Adds ? own + sums[tile][block][i % 4] : sums[tile][block][i % 4];
    }
  }

  /// Sums over warpgroups and folds, in a fixed order.
  static MPK_DEVICE float gather(u32 row, u32 line) {
    const auto part = [&](int i) {
      return partial(i % kGroups, row, line + i / kGroups * V.weight_rows);
    };
    if constexpr (kGroups * V.fold() == 1) return part(0);
    float sums[2] = {part(0), part(1)};
#pragma unroll
    for (int i = 2; i < kGroups * V.fold(); ++i) sums[i % 2] += part(i);
    return sums[0] + sums[1];
  }

  const Pipe& pipe_;
  const Descriptor& task_;
  Thread me_;
  NormScale<V> scale_;
  u32 rows_;
  Result results_[kOwn] = {};
};

}  // namespace mpk::linear
