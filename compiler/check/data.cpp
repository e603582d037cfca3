#include "compiler/check/data.h"

#include <cmath>
#include <numbers>

#include "runtime/device/memory.h"
#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "runtime/io/safetensors.h"
#include "tasks/common/numbers.h"

namespace mpk {
namespace {

/// SplitMix64's `index`th output.
u64 random_bits(u64 seed, u64 index) {
  u64 z = seed + (index + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

/// Billions of weights are drawn from this many samples of the standard normal distribution.
const std::vector<float>& normal_samples() {
  static const std::vector<float> kSamples = [] {
    std::vector<float> samples(1 << 16);
    const auto uniform = [](u64 bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; };
    for (size_t i = 0; i < samples.size(); i += 2) {
      samples[i] =
          static_cast<float>(std::sqrt(-2 * std::log(uniform(random_bits(0, i)))) *
                             std::cos(2 * std::numbers::pi * uniform(random_bits(0, i + 1))));
      samples[i + 1] = -samples[i];
    }
    return samples;
  }();
  return kSamples;
}

HostTensor random_tensor(const Value& value, u64 seed) {
  check_room(Device::cpu, static_cast<double>(value.bytes()), "tensor " + quote(value.name));
  // Left uninitialised, so that the threads share the page faults.
  const std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(value.bytes());
  const u64 stream = random_bits(checksum(value.name), seed);
  parallel_for(static_cast<i64>(value.elements()), 1 << 18, [&](i64 begin, i64 end) {
    const float* samples = normal_samples().data();
    const auto spread = static_cast<float>(value.spread);
    const DType type = value.dtype;
    char* to = data.get();
    u64 bits = 0;
    for (i64 i = begin; i < end; ++i, bits >>= 16) {
      if (i % 4 == 0) bits = random_bits(stream, i);
      set_element(type, to, i, samples[bits & 0xffff] * spread);
    }
  });
  return {value, data};
}

}  // namespace

DataSource random_data(u64 seed) {
  return [seed](const Value& value) { return random_tensor(value, seed); };
}

DataSource file_data(const std::filesystem::path& path, const Graph& graph) {
  const auto file = std::make_shared<Safetensors>(path);
  for (const Value& value : graph.values) {
    if (value.kind == Value::computed) continue;
    const TensorInfo found = file->tensor(value.name).info;
    in_context(path.string(), [&] { check_matches("tensor", value, found); });
  }
  return [file](const Value& value) { return file->tensor(value.name); };
}

}  // namespace mpk
