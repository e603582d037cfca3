// A view reads a tensor in another order, without a copy. It is a walk
// (tasks/rowwise/formula/walk.h) before its digits are divided between rows and columns.
#pragma once

#include <optional>
#include <vector>

#include "compiler/graph/graph.h"
#include "tasks/rowwise/formula/walk.h"

namespace mpk {

struct Digit {
  i64 size = 0, stride = 0;

  bool operator==(const Digit&) const = default;
};

/// The lowest first.
using Digits = std::vector<Digit>;

/// Element i of the view is the value's element `offset` + the sum of i's digits times their
/// strides.
struct View {
  ValueId value = kNoValue;  ///< kNoValue for a view of positions.
  i64 offset = 0;
  Digits digits;
  Digit indexed;        ///< One more digit, which a gather or a scatter gives.
  bool added = false;   ///< It is a term of a sum: see Work::residual.
  bool shared = false;  ///< It came here from a value that others read too.

  /// Whether it reads a tensor of this many elements in its own order.
  [[nodiscard]] bool is_whole(i64 elements) const;
  /// The index of the last element that it can read.
  [[nodiscard]] i64 last() const;

  bool operator==(const View&) const = default;
};

/// Of a tensor that lies in its own order.
Shape strides_of(const Shape& shape);

/// The elements of `shape`, with these strides. Neighbouring sizes that make one digit are joined.
View strided_view(ValueId value, const Shape& shape, const Shape& strides, i64 offset = 0);
View whole_view(ValueId value, i64 elements);

/// The strides that stretch a tensor to `shape`. Their last sizes meet, as in NumPy.
Shape broadcast_strides(const Shape& own, const Shape& shape);
/// A whole value, stretched to `shape`.
View stretched_view(ValueId value, const std::vector<Value>& values, const Shape& shape);
/// The same for a value of the shape `own`, whose size `axis` an index chooses along.
View indexed_view(ValueId value, const Shape& own, size_t axis, const Shape& shape);
/// The shape to which both stretch, if there is one.
std::optional<Shape> broadcast(const Shape& a, const Shape& b);

/// The digits of an index modulo `count`, and those of its quotient, if no digit straddles them.
std::optional<std::pair<Digits, Digits>> split_digits(const Digits& digits, i64 count);

/// `outer` reads a tensor that is itself the view `inner`. Gives one view for both, if there is
/// one.
std::optional<View> compose(const View& outer, const View& inner);

/// The view for a task with this many columns, of a tensor of this width. The walk lacks its type
/// and its operand.
std::optional<formula::Walk> walk_of(const View& view, i64 columns, i64 width);

}  // namespace mpk
