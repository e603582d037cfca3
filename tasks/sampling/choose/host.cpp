#include <algorithm>
#include <limits>

#include "tasks/common/sequences.h"
#include "tasks/formats/numbers.h"
#include "tasks/sampling/choose/params.h"
#include "tasks/task_type.h"

namespace mpk::choose {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Best kNothing{-kInfinity, std::numeric_limits<int>::max()};

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 width = scalars[kSegmentWidth];
  if (width <= 0 || width > 1 << 23 || scalars[kSequenceRows] <= 0) return false;
  if ((v.penalises || v.masks) &&
      (v.type != DType::f32 || !v.samples || v.ragged_rows ||
       scalars[kSequenceRows] != greater(v.draft_rows, 1) || width % 32 != 0))
    return false;
  if (v.draft_rows != 0 && (!within(v.draft_rows, 32) || !v.penalises || v.masks)) return false;
  if (v.offsets_ids && (v.penalises || v.masks || !v.samples)) return false;
  const i64 segments = ceil_div(i64{scalars[kWidth]}, width);
  return is_float(v.type) && segments <= kMaxSegments && tile.column + tile.columns <= segments &&
         (!v.picks || (tile.rows <= 1 && tile.columns == segments));
}

Footprint footprint(const Variant& /*v*/) { return {.scratch_bytes = kScratchBytes}; }

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 begin = tile.column;
  const i64 end = begin + tile.columns;
  const i64 width = scalars[kSegmentWidth];
  constexpr i64 kWords = sizeof(Segment) / 4;
  std::vector<Access> all{
      tile_access(kSegments, !v.picks, DType::f32, tile, begin * kWords, end * kWords, true)};
  if (v.picks) all.push_back(tile_access(kOutput, true, DType::i32, tile, 0, 1, false));
  if (!v.picks || v.samples) {
    all.push_back(tile_access(kLogits, false, v.type, tile, begin * width,
                              lesser(end * width, scalars[kWidth]), false));
  }
  if (!v.samples) return all;
  const auto [first, last] =
      sequences_of(tile, v.ragged_rows, scalars[kSequenceRows], scalars[kSequences]);
  for (const int operand : {kTopK, kSeed, kPositions})
    all.push_back(integers_access(operand, first, last, !v.waits));
  if (v.ragged_rows) all.push_back(integers_access(kRowStarts, first, last, !v.waits));
  for (const int operand : {kTemperature, kTopP})
    all.emplace_back(vector_access(operand, DType::f32, first, last, false)).early = !v.waits;
  if (v.min_p)
    all.emplace_back(vector_access(kMinP, DType::f32, first, last, false)).early = !v.waits;
  const i64 last_id = lesser(end * width, scalars[kWidth]);
  if (v.offsets_ids)
    all.push_back(vector_access(kIdOffsets, DType::f32, begin * width, last_id, false));
  if (!v.penalises && !v.masks) return all;
  all.emplace_back(tile_access(kSegments, !v.picks, DType::f32, tile,
                               kChangedOffset / 4 + begin * width, kChangedOffset / 4 + last_id,
                               false))
      .sparse = true;
  if (v.masks && !v.picks) {
    const i64 words = ceil_div(i64{scalars[kWidth]}, 32);
    all.push_back(integers_access(kMask, first * words, last * words));
  }
  if (!v.penalises) return all;
  all.push_back(integers_access(kSlots, first, last, !v.waits));
  if (!v.picks) all.push_back({kPenalties, false, first, last, 0, sizeof(Penalties), 4});
  if (!v.picks && v.draft_rows > 0)
    all.emplace_back(integers_access(kDrafts, first * v.draft_rows, i64{tile.row} + tile.rows))
        .sparse = true;
  all.push_back({kMarks, v.picks && v.draft_rows == 0, 0, i64{scalars[kSlotCount]} * kMarkRows, 0,
                 i64{scalars[kWidth]} * 4, 4, true});
  return all;
}

class Row {
 public:
  Row(const Variant& v, const Descriptor& task, int row)
      : v_(v), task_(task), row_(row), logits_(task.operands[kLogits].row(row)) {
    if (!v.samples) return;
    const auto [sequence, offset] =
        SequenceRow::of(row, v.ragged_rows, task.scalars[kSequenceRows], task.scalars[kSequences],
                        [&](int s) { return get_integer(task.operands[kRowStarts].row(s)); });
    temperature_ = get_element(DType::f32, task.operands[kTemperature].row(0), sequence);
    top_p_ = get_element(DType::f32, task.operands[kTopP].row(0), sequence);
    top_k_ = get_integer(task.operands[kTopK].row(sequence));
    seed_ = get_integer(task.operands[kSeed].row(sequence));
    position_ =
        static_cast<int>(i64{get_integer(task.operands[kPositions].row(sequence))} + offset);
    if (v.min_p) min_p_ = get_element(DType::f32, task.operands[kMinP].row(0), sequence);
    if (v.penalises) slot_ = get_integer(task.operands[kSlots].row(sequence));
    if (slot_ >= task.scalars[kSlotCount]) slot_ = -1;
    if (is_changed()) logits_ = task.operands[kSegments].row(row) + kChangedOffset;
  }

  [[nodiscard]] int id_of(int column) const {
    if (!v_.offsets_ids) return column;
    return offset_id(column, get_element(DType::f32, task_.operands[kIdOffsets].row(0), column));
  }

  /// Notes that an id was chosen.
  void count(int id) const {
    if (slot_ < 0 || v_.draft_rows > 0 || id < 0) return;
    set_element(DType::f32, marks(kCountRow), id,
                get_element(DType::f32, marks(kCountRow), id) + 1);
  }

  void sum_up(int segment) const {
    const int begin = segment * task_.scalars[kSegmentWidth];
    const int end = lesser(width(), begin + task_.scalars[kSegmentWidth]);
    for (int id = begin; id < end && is_changed(); ++id)
      set_element(DType::f32, logits_, id, changed(id));
    Segment sum{-kInfinity, 0, kNothing};
    for (int id = begin; id < end; ++id) {
      sum.largest = std::isnan(logit(id)) ? kInfinity : std::max(sum.largest, logit(id));
      sum.best.offer(draw(id));
    }
    for (int id = begin; id < end && draws(); ++id) sum.mass += mass(logit(id), sum.largest);
    segments()[segment] = sum;
  }

  [[nodiscard]] int pick() const {
    float largest = -kInfinity;
    Best best = kNothing;
    for (const Segment& segment : std::span(segments(), task_.tile.columns)) {
      largest = std::max(largest, segment.largest);
      best.offer(segment.best);
    }
    if (!std::isfinite(largest)) return kNoChoice;
    if (!draws() || (top_k_ <= 0 && !(top_p_ < 1) && !(min_p_ > 0))) return best.id;
    float least = least_allowed();
    if (min_p_ > 0)
      least = std::max(least, largest + temperature_ * std::min(std::log(min_p_), 0.0F));
    best = kNothing;
    for (int id = 0; id < width(); ++id) {
      if (logit(id) >= least) best.offer(draw(id));
    }
    return best.id;
  }

 private:
  [[nodiscard]] int width() const { return task_.scalars[kWidth]; }
  [[nodiscard]] bool draws() const { return temperature_ > 0; }
  [[nodiscard]] Segment* segments() const {
    return reinterpret_cast<Segment*>(task_.operands[kSegments].row(row_));
  }
  [[nodiscard]] float logit(int id) const { return get_element(v_.type, logits_, id); }
  [[nodiscard]] bool is_changed() const { return v_.masks || slot_ >= 0; }
  [[nodiscard]] char* marks(MarkRow row) const {
    return task_.operands[kMarks].row(slot_ * kMarkRows + row);
  }

  [[nodiscard]] float changed(int id) const {
    if (v_.masks &&
        (get_integer(task_.operands[kMask].row(row_ * ceil_div(width(), 32) + id / 32)) >> id % 32 &
         1) == 0)
      return -kInfinity;
    const auto at = [](const char* row, int column) {
      return get_element(DType::f32, row, column);
    };
    const float value = at(task_.operands[kLogits].row(row_), id);
    if (slot_ < 0) return value;
    const int rows = greater(v_.draft_rows, 1);
    const char* own = task_.operands[kPenalties].row(row_ / rows);
    float count = at(marks(kCountRow), id);
    for (int row = row_; row % rows > 0; --row)
      count += get_integer(task_.operands[kDrafts].row(row)) == id ? 1 : 0;
    return Penalties{at(own, 0), at(own, 1), at(own, 2)}.apply(value, at(marks(kBiasRow), id),
                                                               count);
  }

  [[nodiscard]] float mass(float value, float largest) const {
    return value == largest ? 1 : std::exp((value - largest) / temperature_);
  }

  [[nodiscard]] Best draw(int id) const {
    if (!draws()) return {logit(id), id};
    const double uniform = (noise_bits(seed_, position_, id_of(id)) + 0.5) * 0x1p-32;
    return {logit(id) - temperature_ * static_cast<float>(std::log(-std::log1p(-uniform))), id};
  }

  [[nodiscard]] float least_allowed() const {
    std::vector<float> sorted(width());
    get_elements(v_.type, logits_, 0, sorted);
    std::ranges::sort(sorted, std::greater{});
    const float kth = sorted[(top_k_ > 0 ? lesser(top_k_, width()) : width()) - 1];
    std::erase_if(sorted, [&](float value) { return value < kth; });
    double left = 0;
    for (const float value : sorted) left += mass(value, sorted[0]) * double{top_p_};
    for (const float value : sorted) {
      left -= mass(value, sorted[0]);
      if (top_p_ < 1 && left <= 0) return value;
    }
    return kth;
  }

  const Variant& v_;
  const Descriptor& task_;
  int row_;
  char* logits_;
  float temperature_ = 0, top_p_ = 1, min_p_ = 0;
  int top_k_ = 0, seed_ = 0, position_ = 0, slot_ = -1;
};

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  for (int r = tile.row; r < tile.row + tile.rows; ++r) {
    const Row row(v, task, r);
    if (v.picks) {
      const int id = row.pick();
      set_integer(task.operands[kOutput].row(r),
                  id == kNoChoice ? task.scalars[kFallback] : row.id_of(id));
      row.count(id);
    } else {
      for (int s = tile.column; s < tile.column + tile.columns; ++s) row.sum_up(s);
    }
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, footprint, accesses, run>("choose", "sampling/choose");

}  // namespace mpk::choose
