// Evaluates a program on the host, a row at a time: in float for the twins, and in double for the
// reference.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "tasks/rowwise/formula/params.h"

namespace mpk::formula {

/// Sets each result to a function of the arguments at its index.
template <class T>
void apply_each(int code, const T* a, const T* b, const T* c, std::span<T> results) {
  using Loop = void (*)(const T*, const T*, const T*, std::span<T>);
  static constexpr auto kLoops = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<Loop, sizeof...(I)>{[](const T* x, const T* y, const T* z, std::span<T> to) {
      for (size_t i = 0; i < to.size(); ++i) to[i] = apply<kNegate + I>(x[i], y[i], z[i]);
    }...};
  }(std::make_integer_sequence<int, kCodes - kNegate>());
  kLoops.at(code - kNegate)(a, b, c, results);
}

/// Toward zero, as a GPU converts: NaN gives 0, and others stop at the ends of the range.
inline int to_integer(double value) {
  return std::isnan(value) ? 0 : static_cast<int>(std::clamp(value, -0x1p31, 0x1p31 - 1));
}

/// Where a walk leads from a run of columns.
class Places {
 public:
  Places(const Walk& walk, int first_column, int columns)
      : walk_(walk), carries_(walk.carries()), columns_(columns) {
    for (int i = 0; i < columns; ++i) add(columns_[i], first_column + i, 0, walk.column_digits);
  }

  void go_to_row(int row) {
    row_ = {};
    row_.advance(1, walk_.offset, walk_.width);
    add(row_, row, walk_.column_digits, walk_.row_digits);
  }

  /// Of the run's column `i`.
  [[nodiscard]] Place at(int i, int index = 0) const {
    Place place{row_.row + columns_[i].row, row_.column + columns_[i].column};
    if (index != 0) place.advance(index, walk_.indexed.stride, walk_.width);
    return carries_ ? place.carried(walk_.width) : place;
  }

 private:
  void add(Place& place, int position, int first, int count) const {
    for (const Digit& digit : std::span(walk_.digits).subspan(first, count)) {
      place.advance(position % digit.size, digit.stride, walk_.width);
      position /= digit.size;
    }
  }

  Walk walk_;
  bool carries_;
  std::vector<Place> columns_;
  Place row_{};
};

/// `Source` has `T load(const Walk&, Place)`, and `T bad_index(int)` for one that is out of range.
template <class T, class Source>
class Rows {
 public:
  Rows(const Program& program, Source source, int first_column, int columns)
      : program_(program),
        source_(std::move(source)),
        uniform_(program.uniform_steps()),
        values_(program.step_count, std::vector<T>(columns)) {
    for (const Walk& walk : std::span(program.walks, program.walk_count))
      places_.emplace_back(walk, first_column, columns);
  }

  /// Returns the results. `given` has the values of kGiven.
  std::span<const T> evaluate(int row, std::span<const T> given = {}) {
    for (Places& places : places_) places.go_to_row(row);
    for (int i = 0; i < program_.step_count; ++i) {
      std::vector<T>& values = values_[i];
      const size_t count = (uniform_ >> i & 1) != 0 ? 1 : values.size();
      run(program_.steps[i], given, std::span(values).first(count));
      std::fill(values.begin() + count, values.end(), values[0]);
    }
    return values_.back();
  }

  /// Of the row that was evaluated last.
  [[nodiscard]] std::span<const T> values_of(int step) const { return values_[step]; }

 private:
  void run(const Step& step, std::span<const T> given, std::span<T> to) const {
    if (step.code == kConstant) {
      to[0] = std::bit_cast<float>(step.a);
    } else if (step.code == kGiven) {
      std::ranges::copy(given.first(to.size()), to.begin());
    } else if (has_walk(step.code)) {
      for (size_t i = 0; i < to.size(); ++i) to[i] = follow(step, static_cast<int>(i));
    } else if (step.code == kRowSum) {
      to[0] = static_cast<T>(std::accumulate(values_[step.a].begin(), values_[step.a].end(), 0.0));
    } else if (step.code == kRowMax) {
      to[0] = values_[step.a][0];
      for (const T value : values_[step.a]) to[0] = apply<kMax>(to[0], value);
    } else {
      const auto argument = [&](int place, int index) {
        return values_[place < arity(step.code) ? index : step.a].data();
      };
      apply_each(step.code, argument(0, step.a), argument(1, step.b), argument(2, step.c), to);
    }
  }

  [[nodiscard]] T follow(const Step& step, int column) const {
    const Walk& walk = program_.walks[step.c];
    const int index = step.code == kGather ? to_integer(values_[step.a][column]) : 0;
    if (step.code == kGather && (index < 0 || index >= walk.indexed.size))
      return source_.bad_index(index);
    const Place place = places_[step.c].at(column, index);
    return step.code == kPosition ? static_cast<T>(place.column) : source_.load(walk, place);
  }

  const Program& program_;
  Source source_;
  u64 uniform_;
  std::vector<std::vector<T>> values_;
  std::vector<Places> places_;
};

}  // namespace mpk::formula
