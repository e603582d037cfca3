#include "tasks/rowwise/formula/host.h"

#include "tasks/attention/full/params.h"

namespace mpk::full {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  const auto is_sound = [&](const formula::Walk& walk, int columns, bool counts_keys) {
    return formula::accepts(walk, i64{tile.row} + tile.rows, columns) && is_float(walk.type) &&
           (counts_keys ? i64{tile.k} + tile.depth <= walk.indexed.size : walk.indexed.size == 0);
  };
  const auto is_share = [](int lanes, int most) {
    return within(lanes, most) && std::has_single_bit(static_cast<u32>(lanes));
  };
  return within(v.head_size, kMaxHeadSize) && within(v.value_size, kMaxHeadSize) &&
         v.causal_rows >= 0 && is_float(v.output) && is_share(v.lanes, kMathThreads) &&
         is_share(v.key_lanes, lesser(v.lanes, 32)) && (v.vector == 1 || v.vector == 8) &&
         (v.head_size | v.value_size) % v.vector == 0 && v.chunks() * v.vector <= 8 &&
         (v.slice_stride == 0 || within(v.slice_stride - i64{v.log_column()}, 8)) &&
         tile.rows > 0 && tile.depth > 0 && is_sound(v.query, v.head_size, false) &&
         is_sound(v.key, v.head_size, true) && is_sound(v.value, v.value_size, true) &&
         (v.mask.type == kAbsent || is_sound(v.mask, 1, true));
}

Footprint footprint(const Variant& v) {
  return {.scratch_bytes = 4 * kMathWarps * v.key_lanes * (v.chunks() * v.vector + 1)};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  const auto read = [&](const formula::Walk& walk, int columns) {
    return formula::read_of(walk, {tile.row, tile.rows, 0, columns}, v.vector);
  };
  const i64 first = i64{tile.slice} * v.slice_stride;
  std::vector all{tile_access(kOutput, true, v.output, tile, first,
                              first + (v.slice_stride == 0 ? v.value_size : v.slice_stride), false),
                  read(v.query, v.head_size), read(v.key, v.head_size),
                  read(v.value, v.value_size)};
  if (v.mask.type != kAbsent) all.push_back(read(v.mask, 1));
  return all;
}

/// One operand's values for a row.
class Reader {
 public:
  Reader(const formula::Walk& walk, const Descriptor& task, int row, int columns)
      : walk_(walk), operands_{task}, places_(walk, 0, columns) {
    places_.go_to_row(row);
  }

  float operator()(int column, int key = 0) const {
    return operands_.load(walk_, places_.at(column, key));
  }

 private:
  const formula::Walk& walk_;
  formula::TaskOperands operands_;
  formula::Places places_;
};

std::vector<float> scores_of(const Variant& v, const Descriptor& task, int row) {
  const Tile& tile = task.tile;
  const int end =
      lesser(tile.k + tile.depth, v.causal_rows == 0 ? 1 << 30 : row % v.causal_rows + 1);
  const Reader query(v.query, task, row, v.head_size);
  const Reader keys(v.key, task, row, v.head_size);
  std::vector<float> scores;
  for (int key = tile.k; key < end; ++key) {
    float sum = 0;
    for (int c = 0; c < v.head_size; ++c) sum += query(c) * keys(c, key);
    scores.push_back(sum * std::bit_cast<float>(task.scalars[kScale]));
  }
  if (v.mask.type == kAbsent) return scores;
  const Reader mask(v.mask, task, row, 1);
  for (int key = tile.k; key < end; ++key) scores[key - tile.k] += mask(0, key);
  return scores;
}

void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  for (int row = tile.row; row < tile.row + tile.rows; ++row) {
    const std::vector<float> scores = scores_of(v, task, row);
    float largest = kLowest;
    for (const float score : scores) largest = std::fmax(largest, score);
    const Reader values(v.value, task, row, v.value_size);
    std::vector<float> sums(v.value_size);
    float total = 0;
    for (int i = 0; i < std::ssize(scores); ++i) {
      const float share = std::exp(scores[i] - largest);
      total += share;
      for (int c = 0; c < v.value_size; ++c) sums[c] += share * values(c, tile.k + i);
    }
    char* output = task.operands[kOutput].row(row);
    const i64 first = i64{tile.slice} * v.slice_stride;
    for (int c = 0; c < v.value_size; ++c)
      set_element(v.output, output, first + c, total == 0 ? 0 : sums[c] / total);
    if (v.slice_stride != 0) {
      set_element(v.output, output, first + v.log_column(),
                  total == 0 ? kLowest : largest + std::log(total));
    }
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, footprint, accesses, run>("full", "attention/full");

}  // namespace mpk::full
