#pragma once

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

#include "tasks/common/base.h"

namespace mpk {

/// Calls `work(begin, end)` on the host's cores, for ranges that cover [0, count). No range but
/// the last is shorter than `grain`.
template <class Work>
void parallel_for(i64 count, i64 grain, const Work& work) {
  const i64 cores = std::max(1U, std::thread::hardware_concurrency());
  const i64 length = round_up(std::max<i64>(1, ceil_div(count, cores)), grain);
  std::vector<std::future<void>> others;
  for (i64 begin = length; begin < count; begin += length) {
    others.push_back(std::async(std::launch::async, work, begin, std::min(begin + length, count)));
  }
  work(0, std::min(length, count));
  for (auto& other : others) other.get();
}

}  // namespace mpk
