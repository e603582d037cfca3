// An op is its fields, its shape rule, its meaning in float64 and its lowering, all in one file.
// Close relatives share theirs.
#pragma once

#include <bit>
#include <functional>

#include "compiler/graph/graph.h"
#include "compiler/lower/work.h"
#include "runtime/io/scaled.h"

namespace mpk {

/// For a field that takes bf16, f16, f32 and i32 alike.
constexpr DType kAnyType{-1};
/// For a field that takes bf16, f16, f32 and the narrow floats alike.
constexpr DType kFloatOrNarrow{-2};

struct Field {
  enum Kind {
    activation,  ///< Any tensor. The result has its rows, and so its axis.
    table,       ///< Any tensor, whose rows the op looks up or sums over.
    input,       ///< One of the graph's inputs.
    weight,
    state,   ///< One that the op writes. If the field is "output", that is all it writes.
    number,  ///< Positive.
    real,    ///< Any number.
    size,
    index,  ///< A size, or 0.
    flag,
    word,
    integer,   ///< Of either sign.
    sizes,     ///< A list of sizes.
    indices,   ///< A list of sizes and zeros.
    operands,  ///< A list of tensors, or an object that gives them names.
    formula,   ///< A text over those names and dims.
    group,     ///< An object, whose members count as the layer's own fields.
    result,    ///< Names an extra output. An optional one is computed even if it gets no name.
  };
  std::string_view name;
  Kind kind;
  bool optional = false;
  DType type = kAbsent;  ///< That a tensor must have; by default bf16, f16 or f32.
  std::vector<Field> members;

  [[nodiscard]] bool is_tensor() const { return kind <= state; }
};

using Doubles = std::vector<double>;

/// In a reference, a value that the op does not write. It is a NaN, which arithmetic passes on.
constexpr u64 kUntouchedBits = 0x7ff8'0000'0000'0001;

inline bool is_untouched(double value) {
  return (std::bit_cast<u64>(value) ^ kUntouchedBits) << 1 == 0;
}

/// The values that a reference reads.
class Operands {
 public:
  virtual ~Operands() = default;
  /// Of a narrow tensor, its codes times its scales.
  virtual const Doubles& doubles(ValueId value) = 0;
  /// A weight in its own type, for those that are too large to widen whole.
  virtual HostTensor stored(ValueId weight) = 0;
  /// The same together with its scales, to be widened a part of a row at a time.
  virtual ScaledTensor scaled(ValueId weight) = 0;
  /// Takes the values of an extra output, or of a state's new version.
  virtual void give(ValueId result, Doubles values) = 0;
};

struct Op {
  std::string_view name;
  std::vector<Field> fields;
  /// Checks the operands, and gives the output's shape and default type.
  TensorInfo (*infer)(const Layer&, const Graph&);
  /// Knows nothing of tiles, fusion or rounding. Returns the output, and gives the extra ones.
  Doubles (*reference)(const Layer&, const Graph&, Operands&);
  /// Emits the work that computes the output, absorbing what it can of earlier work.
  void (*lower)(const Layer&, Lowering&);
  /// Notes what it knows of its values: which random integers it can use, or an output's scales.
  void (*annotate)(const Layer&, Graph&) = nullptr;
  /// The shape and type of an extra output, or nothing if this layer lacks it.
  std::optional<TensorInfo> (*infer_result)(std::string_view field, const Layer&,
                                            const Graph&) = nullptr;
};

/// Throws for an unknown op. A hyphen counts as an underscore.
/// The graph's own ops come first, so that a new op in mpk never changes what a graph means.
const Op& find_op(std::string name, const Graph& graph);

std::vector<std::string_view> keys_of_fields(const std::vector<Field>& fields);

/// The keys that a layer of this op may have, and that a layer of any op may have.
std::vector<std::string_view> layer_keys(const Op& op);
std::vector<std::string_view> all_layer_keys();

/// The type that a field of words names.
DType dtype_in(const Layer& layer, std::string_view field, DType otherwise);

/// Throws unless the tensor in an optional or required field has this shape. The message ends
/// with `because`.
void expect_shape(const Layer& layer, const std::vector<Value>& values, std::string_view field,
                  const Shape& shape, std::string_view because);
inline void expect_shape(const Layer& layer, const Graph& graph, std::string_view field,
                         const Shape& shape, std::string_view because) {
  expect_shape(layer, graph.values, field, shape, because);
}

/// Throws if a run with fewer live rows would compute only part of a value that is read whole.
void expect_whole(const Value& value);

}  // namespace mpk
