// What the math warps share for two chunks of one head, in two stages of the ring.
#pragma once

#include "tasks/attention/delta/params.h"
#include "tasks/common/elements.cuh"
#include "tasks/ptx/mma.cuh"

namespace mpk::delta {

constexpr int kRoundChunks = 2;
constexpr int kRoundTokens = kRoundChunks * kChunk;
/// Rows have 16 bytes to spare, so that the eight of a matrix lie in different banks.
constexpr int kPitch = 2 * kMaxHeadSize + 16;
constexpr int kSquarePitch = 2 * kChunk + 16;

using PartRows = char[kRoundTokens][kPitch];
using Square = char[kChunk][kSquarePitch];

struct alignas(16) QueriesAndKeys {
  PartRows rows[2];
  float system[kRoundChunks][kChunk][kChunk];
};

/// With g the sum of the log decays from a chunk's start through a token:
struct alignas(16) ValuesAndGates {
  PartRows values;                ///< The scan replaces them with its results.
  Square solution[kRoundChunks];  ///< Turns what the old matrix gets wrong into the updates.
  Square scores[kRoundChunks];    ///< How much of each update a query sees.
  char output_gates[kRoundTokens][2 * kMaxHeadSize];
  float sums[kRoundTokens];  ///< g.
  float strengths[kRoundTokens];
  float decays[kRoundTokens];     ///< exp(g).
  float spoiled[kRoundTokens];    ///< The same, but NaN from a token on that was not finite.
  float remaining[kRoundTokens];  ///< The decay from a token to its chunk's end.
  /// By the keys, the values and the gates. Zeros take the place of such a token, since a product
  /// with the zeros of a triangle would spoil earlier tokens too.
  bool is_bad[3][kRoundTokens];
  Run run;
};
static_assert(sizeof(QueriesAndKeys) <= kStageBytes && sizeof(ValuesAndGates) <= kStageBytes);

struct Round {
  QueriesAndKeys& first;
  ValuesAndGates& second;

  [[nodiscard]] MPK_DEVICE char* row(int part, int token) const {
    return part == kValues ? second.values[token] : first.rows[part][token];
  }
};

/// A lane's address for loading 16 rows of 16 values as the first operand of an MMA.
MPK_DEVICE u32 as_rows(const char* first, int pitch, int lane) {
  return ptx::shared_address(first) + lane % 16 * pitch + lane / 16 * 16;
}

/// The same for two second operands, whose columns those rows are.
MPK_DEVICE u32 as_columns(const char* first, int pitch, int lane) {
  return ptx::shared_address(first) + (lane / 16 * 8 + lane % 8) * pitch + lane / 8 % 2 * 16;
}

/// A warp's sums of 16 by 16.
template <DType T>
struct Sums {
  float at[2][4] = {};

  static MPK_DEVICE int row(int lane, int i) { return lane / 4 + i % 4 / 2 * 8; }
  static MPK_DEVICE int column(int lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }

  MPK_DEVICE float& operator[](int i) { return at[i / 4][i % 4]; }

  MPK_DEVICE void add_product(const ptx::Bits128& a, const ptx::Bits128& b) {
    ptx::mma<T>(at[0], a, b.word[0], b.word[1]);
    ptx::mma<T>(at[1], a, b.word[2], b.word[3]);
  }

  /// As the first operand of another product.
  [[nodiscard]] MPK_DEVICE ptx::Bits128 rounded() const {
    ptx::Bits128 a;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      a.word[i] = ptx::make_pair<T>(at[i / 2][i % 2 * 2], at[i / 2][i % 2 * 2 + 1]);
    return a;
  }
};

}  // namespace mpk::delta
