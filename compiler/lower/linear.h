#pragma once

#include <optional>

#include "compiler/lower/linear_tiling.h"
#include "compiler/lower/linear_weights.h"
#include "compiler/lower/work.h"

namespace mpk {

/// result = [gate of] ([rmsnorm of] input x weight^T x scale [+ bias]) [+ residual]
struct LinearWork final : Work {
  ValueId input = kNoValue;
  ValueId gain = kNoValue;  ///< Of a fused norm.
  float epsilon = 0;
  float scale = 1;
  linear::Variant types{};
  LinearSide main;  ///< The gate, if there is an `up`.
  LinearSide up;
  /// With a stack of matrices: what says which rows each has, in one of grouped::Forms.
  ValueId groups = kNoValue;
  int form = 0;
  int most_group_rows = 0;  ///< That one is likely to have.

  /// Takes the layer's input, weight, bias and residual, and absorbs a norm before it.
  static LinearWork of(const Layer& layer, Lowering& lowering);

  [[nodiscard]] bool gated() const { return up.weight != kNoValue; }
  [[nodiscard]] int lines(const TableBuilder& builder) const;

  [[nodiscard]] std::vector<ValueId> reads() const override;
  [[nodiscard]] std::vector<int> merge_key() const override;
  [[nodiscard]] i64 sharing_rows(std::span<const Value> values) const override;
  [[nodiscard]] ValueId packable_input(std::span<const Value> values) const override;
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

/// One work for silu(gate) x up, if both are read once and are products that only their weights and
/// biases tell apart.
std::optional<LinearWork> as_gated(ValueId gate, ValueId up, const Lowering& lowering);
/// The same for one product, whose first half is the gate and whose second is up.
std::optional<LinearWork> halves_as_gated(ValueId both, const Lowering& lowering);
/// The same for any short formula of two such products, element by element.
std::optional<LinearWork> as_gated(const Described& described, const Lowering& lowering);

/// The operation of one product, before it has tasks. If K is split, it writes partial sums in f32.
struct ProductOperation {
  linear::Variant variant;
  OperationSpec operation;
  Stored output;
  int bias;
};

ProductOperation product_operation(const LinearWork& work, const LinearTiling& tiling,
                                   TableBuilder& builder);

/// The tiles of a wide worker, if the machine has one and it can multiply these.
std::optional<linear::Variant> wide_variant(const LinearWork& work, i64 rows,
                                            const TableBuilder& builder);
/// The time of one such tile.
double wide_item_ns(int rows, i64 depth, const Rung& rung);
/// Adds the operations of a wave on a wide worker. Returns false instead if it cannot.
bool tile_wide(std::span<const LinearWork* const> wave, TableBuilder& builder);

/// Adds the operations of a work that has groups. `problem` has no lines yet.
void tile_grouped(const LinearWork& work, LinearProblem problem, TableBuilder& builder);

}  // namespace mpk
