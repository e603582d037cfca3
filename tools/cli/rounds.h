// How the benchmarks repeat a measurement.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>

namespace mpk::cli {

inline double median_of(const std::function<double()>& round) {
  constexpr int kWarmUps = 2;
  constexpr int kRounds = 9;
  std::array<double, kWarmUps + kRounds> times{};
  std::ranges::generate(times, round);
  std::sort(times.begin() + kWarmUps, times.end());
  return times[kWarmUps + kRounds / 2];
}

inline double wall_microseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace mpk::cli
