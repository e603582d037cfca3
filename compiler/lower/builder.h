// What work tiles itself into: a table with buffers, operations and tasks, but no workers or
// events.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "compiler/graph/graph.h"
#include "compiler/lower/machine.h"
#include "runtime/plan/table.h"

namespace mpk {

/// Up to here a narrow worker reads each weight once, so a wide one has nothing to gain.
constexpr i64 kNarrowRows = 128;

/// How a value is read.
struct Uses {
  bool added = false;     ///< Some work adds it as its residual.
  bool packable = false;  ///< All its readers would have it packed.
  int eager_tasks = 0;    ///< Of its readers.
};

struct Tiled {
  Table table;
  std::vector<float> task_ns;  ///< The cost model's time for each task.
  std::set<int> pinned;        ///< Operations whose task i must run on worker i.
};

/// A buffer that holds a value.
struct Stored {
  int buffer = kNoBuffer;
  DType type = kAbsent;
};

struct OperationSpec {
  std::string label;
  TaskVariant variant;
  ValueId shape_of;             ///< A value with the operation's rows.
  std::map<int, int> operands;  ///< Buffers, by the task type's `Operands`.
  std::map<int, int> scalars;   ///< By its `Scalars`. The others are 0.
  i64 rows = 0;                 ///< Its rows, if they are not those of that value.
  bool writes_value = true;     ///< Whether an operand receives that value.
};

class TableBuilder {
 public:
  TableBuilder(const Graph& graph, std::span<const Value> values, std::span<const ValueId> outputs,
               std::vector<Uses> uses, const Machine& machine);

  [[nodiscard]] const Machine& machine() const { return machine_; }
  [[nodiscard]] const Value& value(ValueId id) const { return values_[id]; }

  [[nodiscard]] std::span<const Value> values() const { return values_; }

  [[nodiscard]] const Uses& uses(ValueId id) const { return uses_[id]; }

  /// A value in its own type, to read or write. Absent for kNoValue.
  Stored stored(ValueId id);
  /// A value in f32 if its producer wrote that, else in its own type.
  Stored most_exact(ValueId id);
  /// The buffer for an f32 copy of a result, or kNoBuffer if it needs none.
  int exact_output(ValueId id, bool even_if_unread = false);
  /// A producer that can write its result as a 16-bit weight lies asks this before `stored`.
  /// Returns whether it is to.
  bool pack_result(ValueId id);
  [[nodiscard]] bool is_packed(ValueId id) const { return packed_values_.contains(id); }
  /// Lets a result lie in its source's buffer. Returns false instead if it has its own.
  bool share_buffer(ValueId result, ValueId source);
  int temporary(i64 rows, i64 row_bytes);
  int counters(i64 rows, i64 columns);
  /// The buffer that these weights fill together. `Packing::weight` is a ValueId here.
  int packed(std::vector<Packing> parts);

  /// The buffer that holds this table, or kNoBuffer for an empty one.
  int constant(const std::vector<float>& values);

  void add_operation(OperationSpec operation);
  /// Adds a task to the latest operation.
  void add_task(const Tile& tile, double nanoseconds);
  /// Adds a task for each worker, with the tile `tile_of(worker)`.
  void add_turns(const std::function<Tile(int)>& tile_of, double nanoseconds);
  /// Cuts a grid of small pieces of work into tasks. A task does `at_once` of them in one trip to
  /// L2, so it gets a multiple of that many.
  void add_small_tasks(i64 rows, i64 columns, int at_once);

  Tiled finish() && { return std::move(tiled_); }

 private:
  int add_buffer(const Buffer& buffer);

  const Graph& graph_;
  std::span<const Value> values_;
  std::vector<Uses> uses_;
  std::set<ValueId> packed_values_;
  Machine machine_;
  std::vector<int> buffers_, exact_buffers_;  ///< By value.
  std::map<ValueId, const Layer*>
      with_extra_outputs_;  ///< Layers of several outputs, by their first.
  std::map<std::vector<Packing>, int> packed_;
  std::set<int> packed_states_;
  std::map<std::vector<float>, int> constants_;
  std::map<TaskVariant, int> variants_;
  Tiled tiled_;
};

}  // namespace mpk
