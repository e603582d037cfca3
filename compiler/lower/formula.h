// The work that a mapping becomes, and how it takes in the mappings before it.
#pragma once

#include "compiler/lower/builder.h"
#include "compiler/lower/mapping.h"
#include "compiler/lower/work.h"

namespace mpk {

/// The most parts that a sum is split into.
constexpr int kMaxSlices = 8;

struct FormulaWork final : Work {
  Mapping mapping;

  [[nodiscard]] std::vector<ValueId> reads() const override { return mapping.reads(); }
  [[nodiscard]] std::vector<ValueId> added() const override;
  void tile(std::span<const Work* const> wave, TableBuilder& builder) const override;
};

/// The values that a mapping reads as terms of a sum.
std::vector<ValueId> added_by(const Mapping& mapping);

/// Whether the result can lie in the buffer of what the mapping reads, unless it is an output.
bool only_renames(const Mapping& mapping, const Value& result, std::span<const Value> values);

/// Whether later mappings can take in the one that absorbs. None can take in a product's prologue.
enum class Absorber { mapping, prologue };

/// Takes in the mappings whose results it reads, as far as that pays and `allows` lets it.
Described absorb(Described own, Absorber absorber, const Lowering& lowering,
                 const std::function<bool(const Mapping&)>& allows);

/// Emits the work for a layer that is a mapping.
void emit_mapping(const Layer& layer, const Mapping& mapping, Lowering& lowering);

/// Gives the tensors that an operation's mappings read their places among its operands.
class ViewOperands {
 public:
  ViewOperands(TableBuilder& builder, OperationSpec& operation)
      : builder_(builder), operation_(operation) {}

  ViewedTensor operator()(ValueId id);
  ViewedTensor of(const Stored& stored, i64 width, bool is_vector = false);
  /// Adds the outputs for a mapping's result.
  formula::Target target(const Mapping& mapping, ValueId result);

 private:
  TableBuilder& builder_;
  OperationSpec& operation_;
  std::map<int, int> places_;  ///< By buffer.
};

/// The power of two that gives each of this many a thread, or else all the math threads.
int covering_lanes(i64 count);
/// The registers that a program's loads take, for one run of columns.
int registers_of(const formula::Program& program);
/// Chooses how threads share tiles of this size, if they can spare these registers for loads.
void share_rows(formula::Program& program, i64 rows, i64 columns, int registers);

/// The parts of a sum, side by side in each row.
struct PartialSums {
  Stored parts;
  int slices = 1;
  int slice_stride = 0;
  int bias = kNoBuffer;  ///< In f32.
};

/// Adds the operation that turns those and the residual of `work` into its result.
void add_sum_operation(const Work& work, const PartialSums& sums, TableBuilder& builder);

}  // namespace mpk
