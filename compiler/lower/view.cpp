#include "compiler/lower/view.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace mpk {
namespace {

Digits joined_digits(const Digits& digits) {
  Digits joined;
  for (const Digit& digit : digits) {
    if (digit.size == 1) continue;
    if (!joined.empty() && joined.back().size * joined.back().stride == digit.stride) {
      joined.back().size *= digit.size;
    } else {
      joined.push_back(digit);
    }
  }
  return joined;
}

/// Writes digits of an outer view in those of an inner one. That works as long as no sum of them
/// carries from one inner digit into the next.
class Composer {
 public:
  explicit Composer(const Digits& inner) : inner_(inner), most_(inner.size()) {}

  i64 offset(i64 index) {
    i64 total = 0;
    for (size_t j = 0; j < inner_.size(); ++j) {
      most_[j] += index % inner_[j].size;
      total += index % inner_[j].size * inner_[j].stride;
      index /= inner_[j].size;
    }
    return total;
  }

  bool add(Digit digit, Digits& to) {
    if (digit.stride == 0 || digit.size == 1) {
      to.push_back({digit.size, 0});
      return true;
    }
    // The stride counts in units of inner digit j.
    for (size_t j = 0; j < inner_.size(); ++j) {
      const auto [size, stride] = inner_[j];
      if (digit.stride % size == 0) {
        digit.stride /= size;
        continue;
      }
      const bool fits = (digit.size - 1) * digit.stride < size;
      const i64 count = fits ? digit.size : size / digit.stride;
      if (!fits && (size % digit.stride != 0 || digit.size % count != 0)) return false;
      most_[j] += (count - 1) * digit.stride;
      to.push_back({count, digit.stride * stride});
      if (fits) return true;
      digit = {digit.size / count, 1};
    }
    return false;
  }

  [[nodiscard]] bool carries() const {
    return !std::ranges::equal(most_, inner_, std::less<>(), {}, &Digit::size);
  }

 private:
  const Digits& inner_;
  std::vector<i64> most_;  ///< The largest value that each inner digit takes.
};

}  // namespace

bool View::is_whole(i64 elements) const {
  return offset == 0 && indexed.size == 0 && digits == whole_view(value, elements).digits;
}

i64 View::last() const {
  i64 index = offset + greater(indexed.size - 1, 0) * indexed.stride;
  for (const Digit& digit : digits) index += (digit.size - 1) * digit.stride;
  return index;
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

View strided_view(ValueId value, const Shape& shape, const Shape& strides, i64 offset) {
  Digits digits;
  for (size_t i = shape.size(); i-- > 0;) digits.push_back({shape[i], strides[i]});
  return {value, offset, joined_digits(digits)};
}

View whole_view(ValueId value, i64 elements) { return strided_view(value, {elements}, {1}); }

Shape broadcast_strides(const Shape& own, const Shape& shape) {
  Shape strides = strides_of(own);
  for (size_t i = 0; i < own.size(); ++i) {
    if (own[i] == 1) strides[i] = 0;
  }
  strides.insert(strides.begin(), shape.size() - own.size(), 0);
  return strides;
}

View stretched_view(ValueId value, const std::vector<Value>& values, const Shape& shape) {
  return strided_view(value, shape, broadcast_strides(values[value].shape, shape));
}

View indexed_view(ValueId value, const Shape& own, size_t axis, const Shape& shape) {
  Shape strides = broadcast_strides(own, shape);
  const i64 stride = std::exchange(strides[shape.size() - own.size() + axis], 0);
  View view = strided_view(value, shape, strides);
  view.indexed = {own[axis], stride};
  return view;
}

std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    i64& size = shape[a.size() - b.size() + i];
    if (size != b[i] && size != 1 && b[i] != 1) return std::nullopt;
    size = greater(size, b[i]);
  }
  return shape;
}

std::optional<std::pair<Digits, Digits>> split_digits(const Digits& digits, i64 count) {
  Digits low;
  Digits high;
  for (const Digit& digit : digits) {
    if (count == 1) {
      high.push_back(digit);
    } else if (count % digit.size == 0) {
      low.push_back(digit);
      count /= digit.size;
    } else if (digit.size % count == 0) {
      low.push_back({count, digit.stride});
      high.push_back({digit.size / count, digit.stride * count});
      count = 1;
    } else {
      return std::nullopt;
    }
  }
  return std::pair{low, high};
}

std::optional<View> compose(const View& outer, const View& inner) {
  Composer composer(inner.digits);
  View view = inner;
  view.offset += composer.offset(outer.offset);
  Digits digits;
  for (const Digit& digit : outer.digits) {
    if (!composer.add(digit, digits)) return std::nullopt;
  }
  if (outer.indexed.size > 0) {
    Digits indexed;
    if (inner.indexed.size > 0 || !composer.add(outer.indexed, indexed) || indexed.size() > 1)
      return std::nullopt;
    view.indexed = indexed.front();
  }
  if (composer.carries()) return std::nullopt;
  view.digits = joined_digits(digits);
  return view;
}

std::optional<formula::Walk> walk_of(const View& view, i64 columns, i64 width) {
  auto parts = split_digits(view.digits, columns);
  if (!parts) return std::nullopt;
  auto& [low, high] = *parts;
  if (std::ranges::all_of(low, [](const Digit& digit) { return digit.stride == 0; })) low.clear();
  if (low.size() + high.size() > formula::kMaxDigits) return std::nullopt;
  bool fits = true;
  const auto narrowed = [&](i64 number) {
    fits &= number <= std::numeric_limits<int>::max();
    return static_cast<int>(number);
  };
  formula::Walk walk{.width = narrowed(width),
                     .offset = narrowed(view.offset),
                     .column_digits = static_cast<int>(low.size()),
                     .row_digits = static_cast<int>(high.size()),
                     .indexed = {narrowed(view.indexed.size), narrowed(view.indexed.stride)}};
  low.insert(low.end(), high.begin(), high.end());
  for (size_t i = 0; i < low.size(); ++i)
    walk.digits[i] = {narrowed(low[i].size), narrowed(low[i].stride)};
  if (fits) narrowed(walk.last_column());
  return fits ? std::optional(walk) : std::nullopt;
}

}  // namespace mpk
