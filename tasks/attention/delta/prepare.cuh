// The work on a round that does not need the head's matrix.
#pragma once

#include "tasks/attention/delta/round.cuh"

namespace mpk::delta {

MPK_DEVICE bool is_finite(float x) { return fabsf(x) < infinity(); }

template <DType T>
MPK_DEVICE float value_of(const u32 (&pairs)[2], int i) {
  return i % 2 == 0 ? ptx::low_half<T>(pairs[i / 2]) : ptx::high_half<T>(pairs[i / 2]);
}

/// What a warp convolves: one part of a few tokens and of those before them, with four channels in
/// each lane.
template <Variant V, int Tokens>
struct Window {
  u32 inputs[Tokens + kTaps - 1][2] = {};

  MPK_DEVICE void load(const Descriptor& task, const Run& run, int lane, int part, int first) {
    constexpr Variant kV = constant<V>();
#pragma unroll
    for (int i = 0; i < Tokens + kTaps - 1; ++i) {
      const int position = first + i - (kTaps - 1);
      if (4 * lane < kV.size(part) && position >= 0 && position < run.end)
        ptx::load_bytes<8>(inputs[i], part_at(kV, task, run, position, part) + 8 * lane);
    }
  }
};

/// A decode step fills half of its chunk on average. The rest only has to be finite.
template <int Tokens>
MPK_DEVICE void clear(const Round& round, int lane, int part, int token) {
#pragma unroll
  for (int t = token; t < token + Tokens; ++t) {
    reinterpret_cast<u64*>(round.row(part, t))[lane] = 0;
    if (part != kQueries && lane == 0) round.second.is_bad[part - kKeys][t] = false;
  }
}

/// `token` counts from the round's first.
template <Variant V, int Tokens>
MPK_DEVICE void convolve(const Descriptor& task, const Round& round,
                         const Window<V, Tokens>& window, int lane, int part, int token) {
  constexpr Variant kV = constant<V>();
  const Run& run = round.second.run;
  const bool has_channels = 4 * lane < kV.size(part);
  float x[Tokens][4] = {};
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    const int channel = kV.input_column(part, run.head) + (has_channels ? 4 * lane + c : 0);
    const ptx::Bits128 taps = ptx::load128_cached(task.operands[kConvolution].row(channel));
#pragma unroll
    for (int i = 0; i < Tokens * kTaps; ++i) {
      x[i / kTaps][c] += __uint_as_float(taps.word[i % kTaps]) *
                         value_of<V.type>(window.inputs[i / kTaps + i % kTaps], c);
    }
  }
#pragma unroll
  for (int t = 0; t < Tokens; ++t) {
    float squares = 0;
#pragma unroll
    for (float& value : x[t]) {
      value = silu(value);
      squares += value * value;
    }
    squares = sum_lanes<31>(squares);
    const bool is_bad = part != kQueries && !is_finite(squares);
    const float scale = part == kValues ? 1 : rsqrtf(squares + kUnitEpsilon);
    u32* pairs = reinterpret_cast<u32*>(round.row(part, token + t)) + 2 * lane;
#pragma unroll
    for (int i = 0; i < 2; ++i)
      pairs[i] = is_bad ? 0 : ptx::make_pair<V.type>(x[t][2 * i] * scale, x[t][2 * i + 1] * scale);
    if (part != kQueries && lane == 0) round.second.is_bad[part - kKeys][token + t] = is_bad;
  }
}

/// What a token's gates follow from.
template <Variant V>
struct GateInputs {
  float time = 0, time_bias = 0, strength = 0, log_rate = 0;

  MPK_DEVICE void load(const Descriptor& task, const Run& run, int position) {
    const auto given = [&](int extra) {
      return load_element<V.type>(extra_at(constant<V>(), task, run, position, extra), 0);
    };
    const auto own = [&](int operand) {
      return load_element<DType::f32>(task.operands[operand].row(0), run.head);
    };
    if (position < run.end)
      *this = {given(kDecayExtra), own(kDecayBias), given(kStrengthExtra), own(kLogRate)};
  }
};

/// A warp works out the round's gates, with a token in each lane.
template <Variant V>
MPK_DEVICE void open_gates(const GateInputs<V>& inputs, ValuesAndGates& gates, int lane, int base) {
  float sum = 0;
  float strength = 0;
  if (base + lane < gates.run.end) {
    const float time = inputs.time + inputs.time_bias;
    strength = __fdividef(1, 1 + __expf(-inputs.strength));
    sum = -__expf(inputs.log_rate) * (fmaxf(time, 0) + log1pf(__expf(-fabsf(time))));
  }
  const bool is_bad = isnan(sum + strength);
  // Nothing is left after a steeper decay either, and the sums' differences stay exact enough.
  constexpr float kSteepest = -100;
  sum = is_bad ? 0 : fmaxf(sum, kSteepest);
#pragma unroll
  for (int step = 1; step < kChunk; step *= 2) {
    const float before = __shfl_up_sync(kAllLanes, sum, step, kChunk);
    if (lane % kChunk >= step) sum += before;
  }
  gates.sums[lane] = sum;
  gates.strengths[lane] = is_bad ? 0 : strength;
  gates.decays[lane] = __expf(sum);
  gates.remaining[lane] = __expf(__shfl_sync(kAllLanes, sum, kChunk - 1, kChunk) - sum);
  gates.is_bad[2][lane] = is_bad;
}

/// A token's update depends on those before it in its chunk, through the products of their keys. A
/// warp solves that triangular system, and finds the queries' scores.
template <Variant V>
MPK_DEVICE void solve(const Round& round, int lane, int chunk) {
  using Products = Sums<V.type>;
  ValuesAndGates& gates = round.second;
  const int first = chunk * kChunk;
  Products keys;
  Products queries;
#pragma unroll 2
  for (int byte = 0; byte < 2 * V.key_size; byte += 32) {
    const char* key = round.row(kKeys, first) + byte;
    const ptx::Bits128 b = ptx::load_matrices(as_columns(key, kPitch, lane));
    keys.add_product(ptx::load_matrices(as_rows(key, kPitch, lane)), b);
    queries.add_product(
        ptx::load_matrices(as_rows(round.row(kQueries, first) + byte, kPitch, lane)), b);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = Products::row(lane, i);
    const int column = Products::column(lane, i);
    const float decay = __expf(gates.sums[first + row] - gates.sums[first + column]);
    round.first.system[chunk][row][column] = keys[i] * decay * gates.strengths[first + row];
    queries[i] = column <= row ? queries[i] * decay : 0;
  }
  const ptx::Bits128 scores = queries.rounded();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    reinterpret_cast<u32*>(
        gates.scores[chunk][Products::row(lane, 2 * i)])[Products::column(lane, 2 * i) / 2] =
        scores.word[i];
  }
  const int token = first + lane % kChunk;
  const u32 bad = __ballot_sync(
      kAllLanes, gates.is_bad[0][token] || gates.is_bad[1][token] || gates.is_bad[2][token]);
  __syncwarp();
  if (lane >= kChunk) return;
  gates.spoiled[token] = (bad & ((2U << lane) - 1)) != 0 ? 0 * infinity() : gates.decays[token];
  float column[kChunk];
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    column[i] = i == lane ? gates.strengths[token] : 0;
#pragma unroll
    for (int j = 0; j < i; ++j) column[i] -= round.first.system[chunk][i][j] * column[j];
    reinterpret_cast<u16*>(gates.solution[chunk][i])[lane] = ptx::make_pair<V.type>(column[i], 0);
  }
}

}  // namespace mpk::delta
