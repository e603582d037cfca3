#include "tasks/rowwise/formula/host.h"

#include <limits>

namespace mpk::formula {
namespace {

constexpr i64 kLargest = std::numeric_limits<int>::max();
/// No tensor has more rows or columns, so sums of digits times strides stay far inside an i64.
constexpr i64 kLargestDigit = i64{1} << 24;

std::span<const Digit> column_digits_of(const Walk& walk) {
  return std::span(walk.digits).first(walk.column_digits);
}

std::span<const Digit> row_digits_of(const Walk& walk) {
  return std::span(walk.digits).subspan(walk.column_digits, walk.row_digits);
}

/// How many positions these digits can write, or kLargest if that is less.
i64 positions_of(std::span<const Digit> digits) {
  i64 count = 1;
  for (const Digit& digit : digits) count = lesser(count * digit.size, kLargest);
  return count;
}

/// The least and the most rows and columns of the Places of a walk, before they are carried.
struct Bounds {
  i64 first_row = 0, last_row = 0, first_column = 0, last_column = 0;

  void add(i64 least, i64 most, i64 stride, i64 width) {
    first_row += least * (stride / width);
    last_row += most * (stride / width);
    first_column += least * (stride % width);
    last_column += most * (stride % width);
  }

  void add(std::span<const Digit> digits, i64 first, i64 last, i64 width) {
    for (const auto [size, stride] : digits) {
      const bool wraps = first / size != last / size;
      add(wraps ? 0 : first % size, wraps ? size - 1 : last % size, stride, width);
      first /= size;
      last /= size;
    }
  }
};

/// Whether each row and column leads to the same row and column of the tensor.
bool is_identity(const Walk& walk, int columns) {
  const auto is_one_run = [](std::span<const Digit> digits, int stride) {
    return digits.empty() || (digits.size() == 1 && digits[0].stride == stride);
  };
  return walk.offset == 0 && walk.indexed.size == 0 && walk.width == columns &&
         is_one_run(column_digits_of(walk), 1) && is_one_run(row_digits_of(walk), columns);
}

bool accepts_step(const Program& program, int index, bool is_epilogue) {
  const Step& step = program.steps[index];
  if (step.code < 0 || step.code >= kCodes) return false;
  const std::array arguments{step.a, step.b, step.c};
  for (int i = 0; i < 3; ++i) {
    const bool is_other = i == 0 ? step.code == kConstant : i == 2 && has_walk(step.code);
    const int end = i < arity(step.code) ? index : 1;  // An unused one is 0.
    if (!is_other && (arguments[i] < 0 || arguments[i] >= end)) return false;
  }
  if (!has_walk(step.code)) return is_epilogue ? !is_reduction(step.code) : step.code != kGiven;
  if (step.c < 0 || step.c >= program.walk_count) return false;
  const Walk& walk = program.walks[step.c];
  return (walk.type == kAbsent) == (step.code == kPosition) &&
         (walk.indexed.size > 0) == (step.code == kGather);
}

bool accepts_tile(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  return accepts(v.program, tile) && accepts(v.target, v.program, tile);
}

Footprint footprint(const Variant& v) {
  return {.scratch_bytes = v.program.reduces() ? kScratchFloats * 4 : 0};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  std::vector<Access> all;
  add_reads(v.program, tile, all);
  add_writes(v.target, v.program, tile, all);
  return all;
}

void run(const Variant& v, const Descriptor& task) { run_tile(v.target, v.program, task); }

}  // namespace

bool accepts(const Walk& walk, i64 end_row, int columns) {
  const auto is_sound = [](const Digit& d) {
    return within(d.size, kLargestDigit) && d.stride >= 0;
  };
  if (walk.column_digits < 0 || walk.row_digits < 0 ||
      i64{walk.column_digits} + walk.row_digits > kMaxDigits || walk.width < 1 || walk.offset < 0 ||
      !std::ranges::all_of(column_digits_of(walk), is_sound) ||
      !std::ranges::all_of(row_digits_of(walk), is_sound) ||
      (walk.indexed.size == 0 ? walk.indexed.stride != 0 : !is_sound(walk.indexed)))
    return false;
  return (is_float_or_absent(walk.type) || walk.type == DType::i32) && walk.operand >= 0 &&
         walk.operand < kMaxOperands && walk.last_column() <= kLargest &&
         end_row <= positions_of(row_digits_of(walk)) &&
         (walk.column_digits == 0 || columns == positions_of(column_digits_of(walk)));
}

bool accepts(const Program& p, const Tile& tile, bool is_epilogue) {
  if (!within(p.step_count, kMaxSteps) || p.walk_count < 0 || p.walk_count > kMaxWalks ||
      !within(p.lanes, kMathThreads) || !std::has_single_bit(static_cast<u32>(p.lanes)) ||
      !within(p.chunks, kMaxChunks) || (p.vector != 1 && p.vector != 8) || tile.rows < 1 ||
      !within(tile.columns, i64{p.columns} - tile.column) ||
      (p.columns | tile.column | tile.columns) % p.vector != 0)
    return false;
  for (const Walk& walk : std::span(p.walks, p.walk_count)) {
    if (!accepts(walk, i64{tile.row} + tile.rows, p.columns)) return false;
  }
  for (int i = 0; i < p.step_count; ++i) {
    if (!accepts_step(p, i, is_epilogue)) return false;
  }
  if (p.reduced && (p.uniform_steps() >> (p.step_count - 1) & 1) == 0) return false;
  return p.reduces() ? tile.columns == p.columns : !p.reduced;
}

bool accepts(const Target& target, const Program& program, const Tile& tile) {
  const Walk& walk = target.walk;
  const bool scatters = walk.indexed.size > 0;
  return accepts(walk, i64{tile.row} + tile.rows, program.reduced ? 1 : program.columns) &&
         walk.type != kAbsent && walk.operand == kOutput &&
         (walk.column_digits > 0 || scatters || program.reduced || program.columns == 1) &&
         (scatters ? within(i64{target.index_step} + 1, program.step_count) && !program.reduces()
                   : target.index_step == kNoStep);
}

Access read_of(const Walk& walk, const Tile& tile, int vector) {
  Bounds bounds;
  bounds.add(1, 1, walk.offset, walk.width);
  bounds.add(0, greater(walk.indexed.size - 1, 0), walk.indexed.stride, walk.width);
  bounds.add(column_digits_of(walk), tile.column, i64{tile.column} + tile.columns - 1, walk.width);
  bounds.add(row_digits_of(walk), tile.row, i64{tile.row} + tile.rows - 1, walk.width);
  if (walk.carries()) {
    bounds = {bounds.first_row + bounds.first_column / walk.width,
              bounds.last_row + bounds.last_column / walk.width, 0, walk.width - 1};
  }
  const int size = size_of(walk.type);
  return {.operand = walk.operand,
          .write = false,
          .row_begin = bounds.first_row,
          .row_end = bounds.last_row + 1,
          .byte_begin = bounds.first_column * size,
          .byte_end = (bounds.last_column + 1) * size,
          .alignment = vector == 8 && walk.is_aligned() ? 16 : size,
          .sparse = walk.indexed.size > 0};
}

void add_reads(const Program& program, const Tile& tile, std::vector<Access>& accesses) {
  for (const Walk& walk : std::span(program.walks, program.walk_count)) {
    if (walk.type != kAbsent) accesses.push_back(read_of(walk, tile, program.vector));
  }
}

void add_writes(const Target& target, const Program& program, const Tile& tile,
                std::vector<Access>& accesses) {
  const int columns = program.reduced ? 1 : program.columns;
  // Unless tiles stay rectangles, the operation's tasks share out all that any of them may write.
  const bool shared = !is_identity(target.walk, columns);
  Tile written = tile;
  if (shared) written = {0, static_cast<int>(positions_of(row_digits_of(target.walk))), 0, columns};
  const auto add = [&](int operand, DType type) {
    Walk walk = target.walk;
    walk.operand = operand;
    walk.type = type;
    Access& access = accesses.emplace_back(read_of(walk, written, program.vector));
    access.write = true;
    access.sparse = shared;
  };
  add(kOutput, target.walk.type);
  if (target.exact) add(kExactOutput, DType::f32);
}

void run_tile(const Target& target, const Program& program, const Descriptor& task,
              std::span<const float> given) {
  const Tile& tile = task.tile;
  const int columns = program.reduced ? 1 : tile.columns;
  TaskRows rows(program, {task}, tile.column, tile.columns);
  Places places(target.walk, tile.column, columns);
  for (int r = 0; r < tile.rows; ++r) {
    const std::span<const float> results = rows.evaluate(
        tile.row + r, given.empty() ? given : given.subspan(size_t{1} * r * tile.columns));
    places.go_to_row(tile.row + r);
    for (int c = 0; c < columns; ++c) {
      const int index = target.index_step == kNoStep
                            ? 0
                            : checked_index(to_integer(rows.values_of(target.index_step)[c]),
                                            target.walk.indexed.size);
      const Place place = places.at(c, index);
      char* row = task.operands[kOutput].row(place.row);
      if (target.walk.type == DType::i32) {
        set_integer(row + i64{place.column} * 4, to_integer(results[c]));
      } else {
        set_element(target.walk.type, row, place.column, results[c]);
      }
      if (target.exact)
        set_element(DType::f32, task.operands[kExactOutput].row(place.row), place.column,
                    results[c]);
    }
  }
}

extern const TaskType kTaskType =
    task_type_of<Variant, accepts_tile, footprint, accesses, run>("formula", "rowwise/formula");

}  // namespace mpk::formula
