// The host twins' inner product.
#pragma once

#include <array>
#include <bit>
#include <numeric>
#include <span>

namespace mpk {

/// For an inner loop over a thread's own arrays, in which sanitized tests would spend their time.
#define MPK_UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

using FourFloats [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;

struct SixteenFloats {
  FourFloats at[4];
};

/// From plain loops, GCC at -O3 would vectorise across the steps of one lane, which is much slower.
MPK_UNSANITIZED inline SixteenFloats dot_lanes(const float* a, const float* b, size_t count) {
  SixteenFloats sums{};
  for (size_t k = 0; k < count; k += 16) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      sums.at[i] += reinterpret_cast<const FourFloats*>(a + k)[i] *
                    reinterpret_cast<const FourFloats*>(b + k)[i];
    }
  }
  return sums;
}

/// Of a multiple of 16 values, summed in 16 lanes.
inline float dot(std::span<const float> a, const float* b) {
  const auto lanes = std::bit_cast<std::array<float, 16>>(dot_lanes(a.data(), b, a.size()));
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

}  // namespace mpk
