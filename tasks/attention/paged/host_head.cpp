#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numbers>

#include "tasks/attention/heads/host.h"
#include "tasks/attention/paged/host.h"
#include "tasks/common/dot.h"
#include "tasks/formats/numbers.h"

namespace mpk::attention {

void Entry::set_codes(int dimension, u32 pair) {
  static constexpr auto kMeanings = [] {
    std::array<float, 256> values{};
    for (u32 code = 0; code < values.size(); ++code)
      values[code] = from_narrow(DType::fp8_e4m3, code);
    return values;
  }();
  key[dimension] = kMeanings[pair % 256];
  value[dimension] = kMeanings[pair / 256];
}

int HostHead::position(int rows) const {
  const int position = get_integer(task_.operands[kPositions].row(sequence_));
  if (position > task_.scalars[kTablePages] * kPageTokens - rows && position >= 0)
    throw BadIndex{position};
  return position;
}

float HostHead::cache_scale(CacheScales which) const {
  return v_.fp8_cache ? get_element(DType::f32, task_.operands[kCacheScales].row(0), which) : 1;
}

Floats HostHead::activation(int operand, int row, int head) const {
  Floats values(v_.head_size);
  get_elements(v_.type, task_.operands[operand].row(row), i64{head} * v_.head_size, values);
  return values;
}

Floats HostHead::transformed(int operand, int row, int head, int token) const {
  Floats values = activation(operand, row, head);
  const bool is_key = operand == kKeys;
  if (v_.norm) {
    heads::normalise(values, v_.type, task_.operands[is_key ? kKeyGain : kQueryGain].row(0),
                     v_.plus_one,
                     std::bit_cast<float>(task_.scalars[is_key ? kKeyEpsilon : kQueryEpsilon]));
  }
  if (v_.rope)
    heads::rotate(std::span(values).first(v_.turned_values()),
                  task_.operands[kFrequencies].row(0) + i64{4} * v_.first_frequency(), token);
  const float factor = is_key ? 1 : cache_scale(kKeyScale);
  for (float& value : values) value = rounded(v_.type, value * factor);
  return values;
}

Floats HostHead::new_query(int row, int member, int token) const {
  return transformed(kQueries, row, head_ * v_.group + member, token);
}

Entry HostHead::new_entry(int row, int token) const {
  Entry entry{token, transformed(kKeys, row, head_, token), activation(kValues, row, head_)};
  entry.key.resize(v_.width());  // For `dot`.
  if (v_.value_norm) {
    heads::normalise(entry.value, kAbsent, nullptr, false,
                     std::bit_cast<float>(task_.scalars[kKeyEpsilon]));
    for (float& value : entry.value) value = rounded(v_.type, value);
  }
  // As on the GPU, so that only the queries which see this token get a NaN.
  if (!std::ranges::all_of(entry.value, [](float value) { return std::isfinite(value); })) {
    entry.key[0] = std::numeric_limits<float>::quiet_NaN();
    std::ranges::fill(entry.value, 0);
  }
  if (!v_.fp8_cache) return entry;
  const float inverses[] = {cache_scale(kInverseKeyScale), cache_scale(kInverseValueScale)};
  for (int d = 0; d < v_.head_size; ++d)
    entry.set_codes(d, pair_codes(entry.key[d] * inverses[0], entry.value[d] * inverses[1]));
  return entry;
}

Floats HostHead::get(const Operand& matrix, int line, int first_chunk) const {
  Floats values(v_.head_size);
  const int half = v_.head_size / 2;
  for (int place = 0; place < v_.width(); place += 8) {
    const int d = v_.padding().source(place);
    if (d < 0) continue;
    get_elements(v_.type, linear::packed_chunk(matrix, line, first_chunk + place / 8), 0,
                 {&values[d], static_cast<size_t>(lesser(8, half - d % half))});
  }
  return values;
}

void HostHead::put(const Floats& values, const Operand& matrix, int line, int first_chunk) const {
  const int half = v_.head_size / 2;
  for (int place = 0; place < v_.width(); place += 8) {
    const int d = v_.padding().source(place);
    if (d < 0) continue;
    set_elements(v_.type, linear::packed_chunk(matrix, line, first_chunk + place / 8), 0,
                 {&values[d], static_cast<size_t>(lesser(8, half - d % half))});
  }
}

int HostHead::line_of(int token) const {
  const int row = sequence_ * task_.scalars[kTablePages] + token / kPageTokens;
  const int page =
      checked_index(get_integer(task_.operands[kPages].row(row)), task_.scalars[kPoolPages]);
  return page * kPageTokens + token % kPageTokens;
}

template <class Visit>
void HostHead::for_each_pair(int token, Visit visit) const {
  const int line = line_of(token);
  for (int place = 0; place < v_.width(); place += 8) {
    auto* chunk = reinterpret_cast<u16*>(
        linear::packed_chunk(task_.operands[kKeyCache], line, (head_ * v_.width() + place) / 8));
    for (int i = 0; i < 8; ++i) {
      if (const int d = v_.padding().source(place + i); d >= 0) visit(d, chunk[i]);
    }
  }
}

Entry HostHead::cached(int token) const {
  if (v_.fp8_cache) {
    Entry entry{token, Floats(v_.width()), Floats(v_.head_size)};
    for_each_pair(token, [&](int d, u16 pair) { entry.set_codes(d, pair); });
    return entry;
  }
  const auto from = [&](int cache) {
    return get(task_.operands[cache], line_of(token), head_ * v_.width() / 8);
  };
  Entry entry{token, from(kKeyCache), from(kValueCache)};
  entry.key.resize(v_.width());
  return entry;
}

void HostHead::append(const Entry& entry) const {
  if (v_.fp8_cache) {
    for_each_pair(entry.token, [&](int d, u16& pair) {
      pair = static_cast<u16>(pair_codes(entry.key[d], entry.value[d]));
    });
    return;
  }
  for (const int cache : {kKeyCache, kValueCache})
    put(cache == kKeyCache ? entry.key : entry.value, task_.operands[cache], line_of(entry.token),
        head_ * v_.width() / 8);
}

Floats HostHead::attend(Floats query, int position, std::span<const Entry> entries) const {
  query.resize(v_.width());
  const float scale =
      v_.scale_bits != 0
          ? std::numbers::log2e_v<float> * std::bit_cast<float>(v_.scale_bits)
          : std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(v_.head_size));
  std::vector<std::pair<float, const Floats*>> seen;
  float largest = kNoScore;
  for (const Entry& entry : entries) {
    if (!v_.sees(position, entry.token, task_.scalars[kWindow])) continue;
    seen.emplace_back(dot(query, entry.key.data()) * scale, &entry.value);
    largest = std::max(largest, seen.back().first);
  }
  Floats partial(v_.partial_floats());
  partial[v_.head_size] = largest;
  for (const auto& [score, value] : seen) {
    const float weight = std::exp2(score - largest);
    const float factor = rounded(v_.type, weight);
    for (int d = 0; d < v_.head_size; ++d) partial[d] += factor * (*value)[d];
    partial[v_.head_size + 1] += weight;
  }
  return partial;
}

Floats HostHead::merge(std::vector<Floats> partials, int member) const {
  if (v_.sinks != kAbsent) {
    Floats& sink = partials.emplace_back(v_.partial_floats());
    sink[v_.head_size] =
        std::numbers::log2e_v<float> *
        get_element(v_.sinks, task_.operands[kSinks].row(0), i64{head_} * v_.group + member);
    sink[v_.head_size + 1] = 1;
  }
  float largest = kNoScore;
  for (const Floats& partial : partials) largest = std::max(largest, partial[v_.head_size]);
  const auto factor = [&](const Floats& partial) {
    return std::exp2(partial[v_.head_size] - largest);
  };
  float weight = 0;
  for (const Floats& partial : partials) weight += partial[v_.head_size + 1] * factor(partial);
  Floats sum(v_.head_size);
  for (const Floats& partial : partials) {
    const float share = weight == 0 ? 0 : factor(partial) / weight * cache_scale(kValueScale);
    for (int d = 0; d < v_.head_size; ++d) sum[d] += partial[d] * share;
  }
  return sum;
}

}  // namespace mpk::attention
