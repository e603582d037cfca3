#include "compiler/ops/formulas.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "runtime/device/threads.h"
#include "tasks/common/dot.h"

namespace mpk::ops {
namespace {

constexpr i64 kPanelColumns = 16;
constexpr i64 kPanelDepth = 128;

using TwoDoubles [[gnu::vector_size(16), gnu::aligned(8), gnu::may_alias]] = double;

struct PanelSums {
  TwoDoubles at[kPanelColumns / 2];
};

/// It spells out its vectors for the reason that `dot_lanes` gives.
MPK_UNSANITIZED PanelSums times_panel(const double* input, const double* panel, i64 length) {
  PanelSums sums{};
  for (i64 k = 0; k < length; ++k) {
    const auto* line = reinterpret_cast<const TwoDoubles*>(panel + k * kPanelColumns);
#pragma GCC unroll 8
    for (i64 c = 0; c < kPanelColumns / 2; ++c) sums.at[c] += input[k] * line[c];
  }
  return sums;
}

/// Adds to output columns [first, first + 16). A transposed panel of weights stays in cache, and
/// vectorises across columns.
void add_columns(std::span<const double> input, const ScaledTensor& weight, i64 matrix, i64 first,
                 std::span<double> output) {
  const i64 width = weight.info().shape.end()[-2];
  const i64 depth = weight.info().shape.back();
  const i64 columns = std::min(kPanelColumns, width - first);
  std::array<double, kPanelDepth * kPanelColumns> panel{};
  std::array<double, kPanelDepth> line{};
  for (i64 k0 = 0; k0 < depth; k0 += kPanelDepth) {
    const i64 length = std::min(kPanelDepth, depth - k0);
    for (i64 c = 0; c < columns; ++c) {
      weight.read(matrix * width + first + c, k0, std::span(line).first(length));
      for (i64 k = 0; k < length; ++k) panel[k * kPanelColumns + c] = line[k];
    }
    for (i64 row = 0; row * depth < std::ssize(input); ++row) {
      const auto sums = std::bit_cast<std::array<double, kPanelColumns>>(
          times_panel(&input[row * depth + k0], panel.data(), length));
      for (i64 c = 0; c < columns; ++c) output[row * width + first + c] += sums[c];
    }
  }
}

}  // namespace

void add_product(std::span<const double> input, const ScaledTensor& weight, i64 matrix,
                 std::span<double> output) {
  parallel_for(weight.info().shape.end()[-2], 4 * kPanelColumns, [&](i64 begin, i64 end) {
    for (i64 first = begin; first < end; first += kPanelColumns)
      add_columns(input, weight, matrix, first, output);
  });
}

Doubles residual_or_zeros(const Layer& layer, const Graph& graph, Operands& operands) {
  if (layer["residual"] == kNoValue) return Doubles(graph.values[layer.output].elements());
  return operands.doubles(layer["residual"]);
}

Doubles normalised(const Layer& layer, const Graph& /*graph*/, Operands& operands) {
  Doubles values = operands.doubles(layer["input"]);
  const Doubles& gain = operands.doubles(layer["weight"]);
  for (size_t row = 0; row < values.size(); row += gain.size()) {
    double squares = 0;
    for (size_t c = 0; c < gain.size(); ++c) squares += values[row + c] * values[row + c];
    const double rms = std::sqrt(squares / static_cast<double>(gain.size()) + epsilon_of(layer));
    for (size_t c = 0; c < gain.size(); ++c)
      values[row + c] *= (gain[c] + layer.number("plus_one", 0)) / rms;
  }
  return values;
}

TensorInfo one_id_per_row(const Layer& layer, const Graph& graph) {
  Shape shape = graph.values[layer["input"]].shape;
  shape.pop_back();
  return {{}, DType::i32, shape.empty() ? Shape{1} : shape};
}

int index_of_largest(std::span<const double> values) {
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return -1;
  const auto largest = std::ranges::max_element(values);
  return std::isfinite(*largest) ? static_cast<int>(largest - values.begin()) : -1;
}

}  // namespace mpk::ops
