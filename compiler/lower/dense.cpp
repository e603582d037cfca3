#include "compiler/lower/dense.h"

#include <algorithm>

#include "compiler/lower/cost.h"
#include "compiler/lower/dense_tiling.h"
#include "compiler/lower/linear.h"

namespace mpk {
namespace {

/// The operands between a formula's outputs and the weights.
constexpr size_t kMostTensors = dense::kWeights - formula::kFirstInput;
/// A prologue leaves registers for the epilogue's loads.
constexpr int kPrologueRegisters = 48;

DenseProblem problem_of(const DenseWork& work, DType weights) {
  return {weights,
          static_cast<int>(work.prologue.rows),
          static_cast<int>(work.prologue.columns),
          {static_cast<int>(work.epilogue.columns)},
          work.prologue.reduces()};
}

/// Tensor cores finish a small product almost at once. Without them it must still take less than
/// the operation that it spares. The other readers of its input count as products of its size.
bool beats_tensor_cores(const DenseWork& work, ValueId input, const Lowering& lowering) {
  DenseProblem problem = problem_of(work, lowering.value(work.weight).dtype);
  problem.widths = std::vector(greater(lowering.readers(input), 1), problem.widths[0]);
  return !lowering.wide() && problem.rows <= kNarrowRows &&
         choose_dense_tiling(problem, lowering.machine()).math_ns <
             cost::kHandOffNs + cost::kTaskNs;
}

/// input x weight^T [+ bias] [+ residual], with what it can take in of the mapping before it
DenseWork plain_product(ValueId input, const LinearSide& side, ValueId residual,
                        const Lowering& lowering) {
  const i64 rows = rows_of(lowering.value(input));
  const i64 depth = columns_of(lowering.value(input));
  const Shape shape{rows, rows_of(lowering.value(side.weight))};
  const auto allows = [&](const Mapping& both) {
    const auto program = both.program(tensors_among(lowering.values()));
    return both.columns == depth && (!both.reduces() || depth <= kLongestHeldRow) &&
           both.reads().size() + 2 <= kMostTensors && registers_of(*program) <= kPrologueRegisters;
  };
  const Described prologue = absorb({Mapping::of(whole_view(input, rows * depth), {rows, depth})},
                                    Absorber::prologue, lowering, allows);
  DenseWork work;
  work.label = prologue.label;
  work.weight = side.weight;
  work.prologue = prologue.mapping;
  Mapping& last = work.epilogue = Mapping::over(shape);
  last.result = last.add({.code = formula::kGiven});
  const auto add = [&](ValueId term, i64 row_stride) {
    if (term == kNoValue) return;
    View view = strided_view(term, shape, {row_stride, 1});
    view.added = row_stride != 0;
    last.result = last.apply(formula::kAdd, last.result, last.read(view));
  };
  add(side.bias, 0);
  add(residual, shape[1]);
  return work;
}

/// The work behind a value that is read once, if it is a product that can have an epilogue.
std::optional<DenseWork> product_behind(ValueId id, const Lowering& lowering) {
  if (const auto* work = lowering.absorbable<DenseWork>(id)) return *work;
  const auto* linear = lowering.absorbable<LinearWork>(id);
  if (linear == nullptr || linear->gated() || linear->gain != kNoValue ||
      linear->groups != kNoValue || is_narrow(linear->types.weights))
    return std::nullopt;
  DenseWork work = plain_product(linear->input, linear->main, linear->residual, lowering);
  work.label += (work.label.empty() ? "" : " + ") + linear->label;
  return beats_tensor_cores(work, linear->input, lowering) ? std::optional(work) : std::nullopt;
}

}  // namespace

std::optional<DenseWork> dense_linear(const Layer& layer, const Lowering& lowering) {
  const ValueId input = layer["input"];
  const DType weights = lowering.value(layer["weight"]).dtype;
  if (is_narrow(weights)) return std::nullopt;
  DenseWork work =
      plain_product(input, {layer["weight"], layer["bias"], 0}, layer["residual"], lowering);
  if (weights == DType::f32) return work;
  const bool spares_work =
      !work.label.empty() && !only_renames(work.prologue, lowering.value(input), lowering.values());
  return spares_work && beats_tensor_cores(work, input, lowering) ? std::optional(work)
                                                                  : std::nullopt;
}

std::optional<DenseWork> as_epilogue(const Described& described, const Lowering& lowering) {
  const Mapping& mapping = described.mapping;
  if (mapping.reduces() || mapping.target) return std::nullopt;
  for (int i = 0; i < std::ssize(mapping.views); ++i) {
    const View& view = mapping.views[i];
    if (view.value == kNoValue || view.shared || !view.is_whole(mapping.elements())) continue;
    const Value& product = lowering.value(view.value);
    // The product must not wait for what it could have run beside.
    const auto is_earlier = [&](const View& other) {
      return &other == &view || other.value == kNoValue ||
             lowering.depth(other.value) < lowering.depth(view.value);
    };
    if (rows_of(product) != mapping.rows || columns_of(product) != mapping.columns ||
        !std::ranges::all_of(mapping.views, is_earlier))
      continue;
    std::optional<DenseWork> work = product_behind(view.value, lowering);
    const auto both = work ? mapping.inlined(i, work->epilogue) : std::nullopt;
    if (!both || !both->program(tensors_among(lowering.values()))) continue;
    work->epilogue = *both;
    if (!described.label.empty()) work->label += " + " + described.label;
    if (work->reads().size() <= kMostTensors) return work;
  }
  return std::nullopt;
}

std::vector<ValueId> DenseWork::reads() const {
  std::vector<ValueId> ids = prologue.reads();
  for (const ValueId id : epilogue.reads()) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

std::vector<ValueId> DenseWork::added() const {
  std::vector<ValueId> ids = added_by(prologue);
  std::ranges::copy(added_by(epilogue), std::back_inserter(ids));
  return ids;
}

std::vector<int> DenseWork::merge_key() const {
  std::vector<int> key = prologue.reads();
  key.insert(key.end(), {static_cast<int>(prologue.rows), static_cast<int>(prologue.columns)});
  return key;
}

void DenseWork::tile(std::span<const Work* const> wave, TableBuilder& builder) const {
  for (const Work* member : wave) {
    const auto& work = *static_cast<const DenseWork*>(member);
    DenseProblem problem = problem_of(work, builder.value(work.weight).dtype);
    const int width = problem.widths[0];
    problem.widths.clear();
    for (const Work* other : wave)
      problem.widths.push_back(
          static_cast<int>(static_cast<const DenseWork*>(other)->epilogue.columns));
    const DenseTiling tiling = choose_dense_tiling(problem, builder.machine());
    const dense::Geometry& g = tiling.geometry;

    OperationSpec operation{.label = work.label, .shape_of = work.result, .rows = problem.rows};
    ViewOperands operands(builder, operation);
    dense::Variant variant{.geometry = g,
                           .prologue = work.prologue.program(std::ref(operands)).value(),
                           .epilogue = work.epilogue.program(std::ref(operands)).value()};
    variant.target = operands.target(work.epilogue, work.result);
    // While the inputs come in parts, the sums take registers too.
    const int sums = g.held_blocks < g.blocks() ? g.rows * g.lines / 8 : 0;
    share_rows(variant.prologue, g.rows, lesser(g.depth, g.held_k()), kPrologueRegisters - sums);
    variant.epilogue.lanes = dense::kMaxLines;
    variant.epilogue.chunks = variant.epilogue.vector = 1;
    operation.variant = TaskVariant(variant);
    operation.operands[dense::kWeights] =
        builder.packed({{.layout = Packing::matrix, .weight = work.weight, .count = width}});
    builder.add_operation(std::move(operation));
    for (int column = 0; column < width; column += tiling.columns) {
      for (int row = 0; row < problem.rows; row += g.rows) {
        builder.add_task({row, lesser(g.rows, problem.rows - row), column,
                          lesser(tiling.columns, width - column)},
                         tiling.task_ns);
      }
    }
  }
}

}  // namespace mpk
