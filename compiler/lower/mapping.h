// A mapping is a formula over views: the compiler's form of a program (tasks/rowwise/formula).
// Element-wise ops, row reductions, views and gathers are all described as one.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compiler/lower/view.h"
#include "tasks/rowwise/formula/params.h"

namespace mpk {

/// A step, with its constant in full precision.
struct Node {
  int code = formula::kConstant;
  int a = 0, b = 0, c = 0;
  double number = 0;
};

/// How a task sees the tensor that a view reads.
struct ViewedTensor {
  DType type = kAbsent;
  int operand = 0;
  i64 width = 1;
  bool is_vector = false;
};

using TensorOfView = std::function<ViewedTensor(ValueId)>;

struct Mapping {
  i64 rows = 1, columns = 1;  ///< That the formula runs over. Each view has as many elements.
  bool reduced = false;       ///< The result has one element for each row.
  std::vector<View> views;
  std::vector<Node> nodes;
  int result = 0;  ///< A node.
  /// If the result goes into part of a state: where, and the node that gives the index.
  std::optional<View> target;
  int target_index = formula::kNoStep;

  /// A mapping with the rows and columns of this shape, and no nodes yet.
  static Mapping over(const Shape& shape);
  /// One that only reads a view of this shape.
  static Mapping of(const View& view, const Shape& shape);

  // Each of these returns a node. Equal ones are shared, and functions of constants are folded.
  int add(Node node);
  int constant(double number) { return add({.number = number}); }
  int apply(int code, int a, int b = 0, int c = 0) { return add({code, a, b, c}); }
  /// Of a view of a tensor, or of positions.
  int read(const View& view);
  int gather(const View& view, int index);

  /// Drops the nodes and views that the result does not need. The result becomes the last node.
  void prune();

  [[nodiscard]] i64 elements() const { return reduced ? rows : rows * columns; }
  [[nodiscard]] bool reduces() const;
  /// Whether it reads one view, and does nothing more.
  [[nodiscard]] bool is_view() const;
  /// The tensors that it reads, each once.
  [[nodiscard]] std::vector<ValueId> reads() const;

  /// Takes the place of `view`, which reads the result of `producer`, by that formula.
  [[nodiscard]] std::optional<Mapping> inlined(int view, const Mapping& producer) const;

  /// Nothing if it is past a program's limits. The program has no lanes, chunks or vector yet.
  [[nodiscard]] std::optional<formula::Program> program(const TensorOfView& tensor_of) const;
  /// Where the results go, in a tensor of this width. Its walk has no type yet.
  [[nodiscard]] std::optional<formula::Target> target_in(i64 width) const;

 private:
  int add_view(const View& view);
  /// Adds the nodes of another mapping. `follow(node)` adds one that has a view there.
  std::vector<int> append(const Mapping& other, const std::function<int(const Node&)>& follow);
  [[nodiscard]] std::optional<View> through_rows(const View& view, const Mapping& producer) const;
};

/// For a program whose tensors have no buffers yet. A walk's operand is then its value.
TensorOfView tensors_among(std::span<const Value> values);

}  // namespace mpk
