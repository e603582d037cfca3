#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>
#include <numbers>

#include "tasks/attention/heads/host.h"
#include "tasks/attention/heads/params.h"
#include "tasks/attention/paged/params.h"
#include "tasks/common/dot.h"
#include "tasks/formats/numbers.h"
#include "tasks/task_type.h"

namespace mpk::attention {
namespace {

using Floats = std::vector<float>;

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  constexpr i64 kMost = 1 << 23;
  if (!is_half(v.type) || !is_float(v.output) || !has_head_size(v.head_size) ||
      !within(v.group, kMost) || !within(v.sequence_rows, kMost / v.group) ||
      !within(v.least_pages, kMost) || !within(v.most_splits, kMaxSplits) ||
      !within(scalars[kWindow], kNoWindow) || !within(scalars[kTablePages], kMost / kPageTokens) ||
      !within(scalars[kPoolPages], kMost / kPageTokens)) {
    return false;
  }
  const Share share = Share::of(tile);
  if (!within(v.sequences, kMost / (v.ragged_rows ? 1 : v.sequence_rows)) ||
      share.first_sequence >= v.sequences)
    return false;
  return tile.row == share.tile(v).row && tile.rows == share.tile(v).rows &&
         share.turn < share.turns && share.head < share.heads &&
         i64{share.heads} * v.group * v.width() <= 4 * kMost;
}

Footprint footprint(const Variant& v) {
  return {v.stage_bytes(), v.wide() ? 0 : v.scratch_bytes()};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const Share share = Share::of(tile);
  const i64 head = share.head;
  const auto heads = [&](int operand, bool write, DType type, i64 count) {
    Access access = tile_access(operand, write, type, tile, head * count * v.head_size,
                                (head + 1) * count * v.head_size, !v.padded());
    access.sparse = write;
    return access;
  };
  const i64 first = share.first_sequence;
  const i64 end = share.end_sequence(v);
  const bool early = !v.waits;
  std::vector<Access> all{
      integers_access(kPositions, first, end, early),
      integers_access(kPages, first * scalars[kTablePages], end * scalars[kTablePages], early),
      heads(kQueries, false, v.type, v.group),
      heads(kKeys, false, v.type, 1),
      heads(kValues, false, v.type, 1),
      heads(kOutput, true, v.output, v.group)};
  if (v.ragged_rows)
    all.push_back(integers_access(kRowStarts, first, lesser(end + 1, v.sequences), early));
  if (v.most_splits > 1) {
    all.push_back({kPartials, true, tile.row, i64{tile.row} + tile.rows,
                   4 * v.partial_column(share.head * v.group, 0),
                   4 * v.partial_column((share.head + 1) * v.group, 0), 16, true});
    const i64 bytes = i64{4} * v.query_blocks();
    all.push_back({kArrivals, true, first, end, head * bytes, (head + 1) * bytes, 4, true});
  }
  // Two heads of 96 have a block in common, so both declare all three.
  const i64 together = v.width() % linear::kBlockK == 0 ? 1 : 2;
  const i64 first_head = head / together * together;
  const i64 end_head = lesser(first_head + together, share.heads);
  for (const int cache : {kKeyCache, kValueCache}) {
    all.push_back({cache, true, first_head * v.width() / linear::kBlockK,
                   ceil_div(end_head * v.width(), linear::kBlockK), 0,
                   i64{scalars[kPoolPages]} * kPageTokens * linear::kLineBytes, 16, true, early});
  }
  for (const int gain : {kQueryGain, kKeyGain}) {
    if (v.norm) all.push_back(vector_access(gain, v.type, 0, v.head_size, !v.padded()));
  }
  if (v.rope) {
    const int floats = heads::table_floats(v.head_size);
    all.push_back(vector_access(kFrequencies, DType::f32, 0, floats, true));
  }
  return all;
}

class ItemRun {
 public:
  ItemRun(const Variant& v, const Descriptor& task, const Item& item)
      : v_(v), task_(task), item_(item) {}

  void run() {
    for (int token = item_.first_key; token < item_.first_key + item_.old_keys; ++token) {
      keys_.push_back({token, cached(kKeyCache, token), cached(kValueCache, token)});
    }
    for (int row = 0; row < item_.new_keys(v_); ++row) {
      keys_.push_back({item_.position + row, transformed(kKeys, row, item_.head),
                       activation(kValues, row, item_.head)});
      move_nan_to_key(keys_.back());
      if (item_.appends(v_)) append(keys_.back());
    }
    for (Entry& entry : keys_) entry.key.resize(v_.width());  // For `dot`.
    for (int query = 0; query < item_.queries(v_); ++query) {
      const Floats partial = attend(item_.first_query + query);
      if (item_.splits == 1) {
        merge(query, {partial});
      } else {
        set_elements(DType::f32, item_.partial(v_, task_, query, item_.split), 0, partial);
      }
    }
    if (item_.splits == 1 || !arrives_last()) return;
    std::vector partials(item_.splits, Floats(v_.partial_floats()));
    for (int query = 0; query < item_.queries(v_); ++query) {
      for (int s = 0; s < item_.splits; ++s)
        get_elements(DType::f32, item_.partial(v_, task_, query, s), 0, partials[s]);
      merge(query, partials);
    }
  }

 private:
  struct Entry {
    int token;
    Floats key, value;
  };

  /// As the stagers do, so that only the queries which see this token get a NaN.
  static void move_nan_to_key(Entry& entry) {
    if (std::ranges::all_of(entry.value, [](float value) { return std::isfinite(value); })) return;
    entry.key[0] = std::numeric_limits<float>::quiet_NaN();
    std::ranges::fill(entry.value, 0);
  }

  /// Calls `visit(first dimension, count, bytes)` for each chunk of a token's head in a cache.
  template <class Visit>
  void for_each_chunk(int cache, int token, Visit visit) const {
    const int row = item_.table_row(task_.scalars[kTablePages], token);
    const int page =
        checked_index(get_integer(task_.operands[kPages].row(row)), task_.scalars[kPoolPages]);
    const int half = v_.head_size / 2;
    for (int place = 0; place < v_.width(); place += 8) {
      const int d = v_.padding().source(place);
      if (d < 0) continue;
      visit(d, static_cast<size_t>(lesser(8, half - d % half)),
            linear::packed_chunk(task_.operands[cache], page * kPageTokens + token % kPageTokens,
                                 (item_.head * v_.width() + place) / 8));
    }
  }

  [[nodiscard]] Floats cached(int cache, int token) const {
    Floats values(v_.head_size);
    for_each_chunk(cache, token, [&](int d, size_t count, const char* chunk) {
      get_elements(v_.type, chunk, 0, {&values[d], count});
    });
    return values;
  }

  void append(const Entry& entry) const {
    for (const int cache : {kKeyCache, kValueCache}) {
      const Floats& values = cache == kKeyCache ? entry.key : entry.value;
      for_each_chunk(cache, entry.token, [&](int d, size_t count, char* chunk) {
        set_elements(v_.type, chunk, 0, {&values[d], count});
      });
    }
  }

  [[nodiscard]] Floats activation(int operand, int row, int head) const {
    Floats values(v_.head_size);
    get_elements(v_.type, task_.operands[operand].row(item_.row + row), i64{head} * v_.head_size,
                 values);
    return values;
  }

  /// A query or a key as the tensor core would see it.
  [[nodiscard]] Floats transformed(int operand, int row, int head) const {
    Floats values = activation(operand, row, head);
    const bool is_key = operand == kKeys;
    if (v_.norm) {
      heads::normalise(values, v_.type, task_.operands[is_key ? kKeyGain : kQueryGain].row(0),
                       std::bit_cast<float>(task_.scalars[is_key ? kKeyEpsilon : kQueryEpsilon]));
    }
    if (v_.rope) heads::rotate(values, task_.operands[kFrequencies].row(0), item_.position + row);
    for (float& value : values) value = rounded(v_.type, value);
    return values;
  }

  /// The partial result of one of the sequence's queries.
  [[nodiscard]] Floats attend(int query) const {
    const int row = query / v_.group;
    const int head = item_.head * v_.group + query % v_.group;
    Floats q = transformed(kQueries, row, head);
    q.resize(v_.width());
    const float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(v_.head_size));
    std::vector<std::pair<float, const Floats*>> seen;
    float largest = kNoScore;
    for (const Entry& entry : keys_) {
      const int age = item_.position + row - entry.token;
      if (age < 0 || age >= task_.scalars[kWindow]) continue;
      seen.emplace_back(dot(q, entry.key.data()) * scale, &entry.value);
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

  [[nodiscard]] bool arrives_last() const {
    const std::atomic_ref arrivals(*item_.arrivals(v_, task_));
    if (++arrivals < item_.splits) return false;
    arrivals = 0;
    return true;
  }

  void merge(int query, const std::vector<Floats>& partials) const {
    float largest = kNoScore;
    for (const Floats& partial : partials) largest = std::max(largest, partial[v_.head_size]);
    const auto factor = [&](const Floats& partial) {
      return std::exp2(partial[v_.head_size] - largest);
    };
    float weight = 0;
    for (const Floats& partial : partials) weight += partial[v_.head_size + 1] * factor(partial);
    Floats sum(v_.head_size);
    for (const Floats& partial : partials) {
      const float share = weight == 0 ? 0 : factor(partial) / weight;
      for (int d = 0; d < v_.head_size; ++d) sum[d] += partial[d] * share;
    }
    set_elements(v_.output, item_.output(v_, task_, query), 0, sum);
  }

  const Variant& v_;
  const Descriptor& task_;
  Item item_;
  std::vector<Entry> keys_;
};

void run(const Variant& v, const Descriptor& task) {
  const Share share = Share::of(task.tile);
  const int window = task.scalars[kWindow];
  int index = share.turn;
  for (int sequence = share.first_sequence; sequence < share.end_sequence(v); ++sequence) {
    const Run own = Share::run_of(v, sequence, task.tile.row + task.tile.rows, [&](int s) {
      return get_integer(task.operands[kRowStarts].row(s));
    });
    if (!own.valid) throw BadIndex{own.row};
    if (own.rows == 0) continue;
    const int position = get_integer(task.operands[kPositions].row(sequence));
    if (position > task.scalars[kTablePages] * kPageTokens - own.rows && position >= 0)
      throw BadIndex{position};
    const int count = Item::count(v, own.rows, position, window);
    for (; index < count; index += share.turns) {
      ItemRun(v, task,
              Item::at(index, v, sequence, own.row, own.rows, share.head, position, window))
          .run();
    }
    index -= count;
  }
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, run>(
    "attention", "attention/paged", "position, page or row start");

}  // namespace mpk::attention
