#include "compiler/lower/formula.h"

#include <algorithm>
#include <bit>

#include "compiler/lower/cost.h"
#include "compiler/lower/dense.h"
#include "compiler/lower/linear.h"

namespace mpk {
namespace {

/// Up to this many elements an operation's time is its hand-off, so it pays to compute a value
/// again for each of its readers.
constexpr i64 kFewElements = 1 << 16;
/// The registers that a thread can spare for what it has loaded.
constexpr int kHeldValues = 72;
/// Steps times values in a thread's trip. More would only take longer to compile.
constexpr int kMostUnrolled = 640;
constexpr int kLongestPrefetch = 1 << 14;

/// Whether the producer is worth taking into `mapping`.
bool pays(const Mapping& mapping, const Mapping& producer, bool is_shared, Absorber absorber) {
  const i64 elements = mapping.rows * mapping.columns;
  if (producer.is_view()) return true;
  // Each reader would repeat the reduction, and along a residual stream all earlier ones too.
  if (is_shared && producer.reduces() && absorber == Absorber::mapping) return false;
  const bool repeats = is_shared || elements > producer.rows * producer.columns;
  return !repeats || greater(elements, producer.rows * producer.columns) <= kFewElements;
}

/// The loads of one value that a thread holds for each column.
int loads_of(const formula::Program& program) {
  const u64 uniform = program.uniform_steps();
  int loads = 0;
  for (int i = 0; i < program.step_count; ++i) {
    const int code = program.steps[i].code;
    loads += (code == formula::kRead || code == formula::kGather) && (uniform >> i & 1) == 0;
  }
  return greater(loads, 1);
}

/// Loads of eight values pay unless they leave many single ones, whose addresses need registers.
int vector_of(const formula::Program& program) {
  const u64 uniform = program.uniform_steps();
  int single = 0;
  for (int i = 0; i < program.step_count; ++i) {
    const formula::Step& step = program.steps[i];
    if ((uniform >> i & 1) != 0 || !formula::has_walk(step.code)) continue;
    const bool varies = step.code == formula::kGather && (uniform >> step.a & 1) == 0;
    single += step.code != formula::kPosition && (varies || !program.walks[step.c].is_aligned());
  }
  return program.columns % 8 == 0 && single <= 1 ? 8 : 1;
}

/// A task that gives each thread one run takes a single trip to L2, so smaller ones gain nothing.
/// Tiles are tall and narrow, as a linear's are, and so wait for few of those.
Tile tile_of(formula::Program& program, i64 rows, const Machine& machine) {
  const i64 columns = program.columns;
  if (program.reduces()) {
    // A wide table often runs with few of its rows, and those should spread over the workers too.
    const i64 share = ceil_div(rows, machine.workers * (machine.wide && rows > 1024 ? 4 : 1));
    share_rows(program, share, columns, kHeldValues);
    return {.rows = static_cast<int>(round_up(share, kMathThreads / program.lanes)),
            .columns = program.columns};
  }
  const i64 elements = std::clamp<i64>(ceil_div(rows * columns, machine.workers),
                                       kMathThreads * (vector_of(program) == 8 ? 8 : 2), 1 << 20);
  const int tile_rows = static_cast<int>(lesser(rows, elements / lesser(columns, 64)));
  const int tile_columns = round_up(static_cast<int>(elements / tile_rows), 8);
  share_rows(program, tile_rows, lesser(columns, tile_columns), kHeldValues);
  return {.rows = tile_rows, .columns = tile_columns};
}

void add_formula_operation(OperationSpec operation, formula::Variant variant, i64 rows,
                           TableBuilder& builder) {
  const Tile size = tile_of(variant.program, rows, builder.machine());
  const int columns = variant.program.columns;
  const int loads = loads_of(variant.program);
  operation.variant = TaskVariant(variant);
  operation.rows = rows;
  builder.add_operation(std::move(operation));
  for (int row = 0; row < rows; row += size.rows) {
    for (int column = 0; column < columns; column += size.columns) {
      const Tile tile{row, lesser(size.rows, static_cast<int>(rows) - row), column,
                      lesser(size.columns, columns - column)};
      const double bytes = 4.0 * (loads + 1) * tile.rows * tile.columns;
      builder.add_task(tile, cost::kTaskNs + bytes / cost::kL2BytesPerNs);
    }
  }
}

}  // namespace

int covering_lanes(i64 count) {
  return static_cast<int>(std::bit_ceil(static_cast<u64>(lesser(count, kMathThreads))));
}

std::vector<ValueId> added_by(const Mapping& mapping) {
  std::vector<ValueId> ids;
  for (const View& view : mapping.views) {
    if (view.added) ids.push_back(view.value);
  }
  return ids;
}

bool only_renames(const Mapping& mapping, const Value& result, std::span<const Value> values) {
  if (!mapping.is_view()) return false;
  const Value& source = values[mapping.views[0].value];
  return mapping.views[0].is_whole(static_cast<i64>(source.elements())) &&
         source.kind != Value::state && source.dtype == result.dtype &&
         columns_of(source) == columns_of(result);
}

Described absorb(Described own, Absorber absorber, const Lowering& lowering,
                 const std::function<bool(const Mapping&)>& allows) {
  const TensorOfView tensors = tensors_among(lowering.values());
  // The producers have taken in what they could, so only its own views need be tried.
  for (const View& view : std::vector(own.mapping.views)) {
    const Described* described = view.value == kNoValue ? nullptr : lowering.described(view.value);
    if (described == nullptr) continue;
    for (int i = 0; i < std::ssize(own.mapping.views); ++i) {
      Mapping mapping = own.mapping;
      View& read = mapping.views[i];
      if (read.value != view.value) continue;
      read.shared |= !lowering.is_read_once(view.value);
      if (!pays(mapping, described->mapping, read.shared, absorber)) continue;
      const std::optional<Mapping> both = mapping.inlined(i, described->mapping);
      const auto program = both ? both->program(tensors) : std::nullopt;
      if (!program || registers_of(*program) > kHeldValues || !allows(*both)) continue;
      own = {*both, described->label + (own.label.empty() ? "" : " + ") + own.label};
      break;
    }
  }
  return own;
}

void emit_mapping(const Layer& layer, const Mapping& mapping, Lowering& lowering) {
  const ValueId state = mapping.target ? mapping.target->value : kNoValue;
  // No task may read the state that another of its operation writes.
  const Described whole = absorb({mapping}, Absorber::mapping, lowering, [&](const Mapping& both) {
    return std::ranges::count(both.reads(), state) == 0;
  });
  // Readers see through a view, so only one that must be stored is worth an epilogue.
  const bool is_stored = !whole.mapping.is_view() || lowering.is_output(layer.output);
  if (const auto product = is_stored ? as_epilogue(whole, lowering) : std::nullopt) {
    lowering.emit(layer, *product);
    return;
  }
  const bool gives_floats = is_float(lowering.value(layer.output).dtype);
  if (const auto product = gives_floats ? as_gated(whole, lowering) : std::nullopt) {
    lowering.emit(layer, *product);
    return;
  }
  FormulaWork work;
  work.mapping = whole.mapping;
  work.label = whole.label;
  lowering.emit(layer, work);
  lowering.describe(layer.output, whole.mapping);
}

ViewedTensor ViewOperands::operator()(ValueId id) {
  const Value& value = builder_.value(id);
  const bool is_vector =
      value.kind == Value::weight && rows_of(value) == 1 && columns_of(value) <= kLongestPrefetch;
  return of(builder_.most_exact(id), columns_of(value), is_vector);
}

ViewedTensor ViewOperands::of(const Stored& stored, i64 width, bool is_vector) {
  const int next = formula::kFirstInput + static_cast<int>(places_.size());
  const int place = places_.try_emplace(stored.buffer, next).first->second;
  operation_.operands[place] = stored.buffer;
  return {stored.type, place, width, is_vector};
}

formula::Target ViewOperands::target(const Mapping& mapping, ValueId result) {
  formula::Target target = mapping.target_in(columns_of(builder_.value(result))).value();
  const Stored output = builder_.stored(result);
  const bool may_be_exact = is_float(output.type) && !mapping.target;
  const int exact = may_be_exact ? builder_.exact_output(result) : kNoBuffer;
  target.walk.type = output.type;
  target.exact = exact != kNoBuffer;
  operation_.operands[formula::kOutput] = output.buffer;
  operation_.operands[formula::kExactOutput] = exact;
  return target;
}

int registers_of(const formula::Program& program) {
  // A single value's address takes two more.
  return loads_of(program) * (vector_of(program) == 8 ? 8 : 3);
}

void share_rows(formula::Program& program, i64 rows, i64 columns, int registers) {
  program.vector = vector_of(program);
  const i64 runs = ceil_div(columns, program.vector);
  const int unrolled = kMostUnrolled / (program.step_count * program.vector);
  const int most_chunks = std::clamp(lesser(registers / registers_of(program), unrolled), 1,
                                     program.vector == 8 ? 4 : 8);
  // Fewer lanes leave threads for more rows, as long as one trip still covers a row.
  program.lanes = std::clamp(kMathThreads / covering_lanes(rows),
                             covering_lanes(ceil_div(runs, most_chunks)), covering_lanes(runs));
  program.chunks = static_cast<int>(lesser(ceil_div(runs, program.lanes), most_chunks));
}

std::vector<ValueId> FormulaWork::added() const { return added_by(mapping); }

void FormulaWork::tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const {
  if (only_renames(mapping, builder.value(result), builder.values()) &&
      builder.share_buffer(result, mapping.views[0].value))
    return;
  OperationSpec operation{.label = label, .shape_of = result};
  ViewOperands operands(builder, operation);
  const formula::Program program = mapping.program(std::ref(operands)).value();
  const formula::Variant variant{operands.target(mapping, result), program};
  add_formula_operation(operation, variant, mapping.rows, builder);
}

void add_sum_operation(const Work& work, const PartialSums& sums, TableBuilder& builder) {
  const Value& result = builder.value(work.result);
  const Shape shape{rows_of(result), columns_of(result)};
  const i64 width = i64{sums.slices} * sums.slice_stride;
  OperationSpec operation{.label = work.label, .shape_of = work.result};
  ViewOperands operands(builder, operation);
  // These views number `tensors`, since the parts are not a value.
  std::vector<ViewedTensor> tensors;
  Mapping mapping = Mapping::over(shape);
  const auto add = [&](const ViewedTensor& tensor, i64 row_stride, i64 offset) {
    const auto number = static_cast<ValueId>(tensors.size());
    const int term = mapping.read(strided_view(number, shape, {row_stride, 1}, offset));
    mapping.result = number == 0 ? term : mapping.apply(formula::kAdd, mapping.result, term);
    tensors.push_back(tensor);
  };
  for (i64 s = 0; s < sums.slices; ++s)
    add(operands.of(sums.parts, width), width, s * sums.slice_stride);
  if (sums.bias != kNoBuffer) add(operands.of({sums.bias, DType::f32}, shape[1]), 0, 0);
  if (work.residual != kNoValue) add(operands(work.residual), shape[1], 0);
  const formula::Program program =
      mapping.program([&](ValueId number) { return tensors[number]; }).value();
  const formula::Variant variant{operands.target(mapping, work.result), program};
  add_formula_operation(operation, variant, mapping.rows, builder);
}

}  // namespace mpk
