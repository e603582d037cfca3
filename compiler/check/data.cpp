#include "compiler/check/data.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "runtime/device/memory.h"
#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "runtime/io/safetensors.h"
#include "runtime/plan/model.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

constexpr i64 kDefaultBound = 4096;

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

/// Distinct values are dealt out to the rows in turn, so that each row's first ones differ.
void fill_integers(const Value& value, u64 stream, char* to) {
  const i64 bound = value.bound.value_or(kDefaultBound);
  std::vector<int> deck(value.distinct ? bound : 0);
  std::iota(deck.begin(), deck.end(), 0);
  for (size_t i = 1; i < deck.size(); ++i)
    std::swap(deck[i], deck[random_bits(stream, i) % (i + 1)]);
  const i64 width = rows_of(value) / value.shape.front();
  std::vector<int> integers(rows_of(value));
  for (i64 i = 0; i < rows_of(value); ++i) {
    integers[i] = value.distinct ? deck[(i % width * value.shape.front() + i / width) % bound]
                                 : static_cast<int>(random_bits(stream, i) % bound);
  }
  if (value.ascending) std::ranges::sort(integers);
  std::memcpy(to, integers.data(), value.bytes());
}

/// Runs of any length up to the longest, among them many of one row.
void fill_row_starts(const Value& value, u64 stream, char* to) {
  for (i64 s = 0, start = 0; s < rows_of(value); ++s) {
    set_integer(to + 4 * s, static_cast<int>(start));
    const i64 left = value.shared_rows - start;
    const i64 most = std::min(value.longest_run, left);
    const i64 least = std::clamp<i64>(left - value.longest_run * (rows_of(value) - s - 1), 0, most);
    const u64 bits = random_bits(stream, s);
    start +=
        std::clamp<i64>(bits % 3 == 0 ? 1 : static_cast<i64>(bits / 3 % (most + 1)), least, most);
  }
}

/// Within a factor of two of the spread, so that a wrong index shows. One alone stays closer.
void fill_scales(const Value& value, u64 stream, char* to) {
  const double octaves = value.elements() == 1 ? 1 : 2;
  std::array<u32, 256> choices{};
  for (size_t i = 0; i < choices.size(); ++i) {
    const double factor = std::exp2(octaves * (static_cast<double>(i) / 256 - 0.6));
    set_element(value.dtype, &choices[i], 0, static_cast<float>(value.spread * factor));
  }
  const int size = size_of(value.dtype);
  parallel_for(static_cast<i64>(value.elements()), 1 << 18, [&](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) {
      std::memcpy(to + i * size, &choices[random_bits(stream, i) & 255], size);
    }
  });
}

void fill_codes(const Value& value, u64 stream, char* to) {
  std::array<u8, 4096> choices{};
  for (size_t i = 0; i < choices.size(); ++i) {
    choices[i] = to_narrow(value.dtype, normal_samples()[i] * static_cast<float>(value.spread));
  }
  const i64 columns = columns_of(value);
  parallel_for(rows_of(value), ceil_div(i64{1} << 18, columns), [&](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row) {
      u64 bits = 0;
      set_codes(value.dtype, to + row * row_bytes(value), i64{0}, columns, [&](i64 column) -> u32 {
        bits = column % 4 == 0 ? random_bits(stream, row * columns + column) : bits >> 16;
        return choices[bits % choices.size()];
      });
    }
  });
}

HostTensor random_tensor(const Value& value, u64 seed) {
  check_room(Device::cpu, static_cast<double>(value.bytes()), "tensor " + quote(value.name));
  // Left uninitialised, so that the threads share the page faults.
  const std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(value.bytes());
  const u64 stream = random_bits(checksum(value.name), seed);
  if (value.dtype == DType::i32) {
    (value.shared_rows > 0 ? fill_row_starts : fill_integers)(value, stream, data.get());
    return {value, data};
  }
  if (value.is_scale || is_narrow(value.dtype)) {
    (value.is_scale || value.dtype == DType::ue8m0 ? fill_scales : fill_codes)(value, stream,
                                                                               data.get());
    return {value, data};
  }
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

WeightSource random_weights(const Plan& plan) {
  const Model* model = Model::find(plan);
  // Only a table that drafts has all of a drafter's weights.
  const PlanData& data =
      PlanData::of(model != nullptr && model->limits.has_drafter()
                       ? model->tables[model->find_table(TableRole::verify, 1)].plan
                       : plan);
  const Graph graph = read_graph(data.source, data.dims);
  std::map<std::string, Value> weights;
  for (const ValueId id : graph.weights) weights[graph.values[id].name] = graph.values[id];
  return [weights](const TensorInfo& weight) { return random_tensor(weights.at(weight.name), 0); };
}

DataSource file_data(const std::filesystem::path& path, const Graph& graph) {
  const auto file = std::make_shared<Safetensors>(path);
  for (const Value& value : graph.values) {
    if (value.kind == Value::computed || (value.kind == Value::state && !file->has(value.name)))
      continue;
    const TensorInfo found = file->tensor(value.name, value).info;
    in_context(path.string(), [&] { check_matches("tensor", value, found); });
  }
  return [file](const Value& value) {
    return file->has(value.name) ? file->tensor(value.name, value)
                                 : HostTensor{value, std::make_shared<char[]>(value.bytes())};
  };
}

}  // namespace mpk
