#include "compiler/lower/builder.h"

#include <algorithm>

#include "compiler/lower/cost.h"
#include "runtime/io/fail.h"
#include "runtime/plan/packing.h"

namespace mpk {
namespace {

constexpr size_t kMaxTasks = 20'000'000;

}  // namespace

TableBuilder::TableBuilder(const Graph& graph, std::span<const Value> values,
                           std::span<const ValueId> outputs, std::vector<Uses> uses,
                           const Machine& machine)
    : graph_(graph),
      values_(values),
      uses_(std::move(uses)),
      machine_(machine),
      buffers_(values.size(), kNoBuffer),
      exact_buffers_(buffers_) {
  tiled_.table.workers = machine.workers;
  for (const Layer& layer : graph.layers) {
    if (!layer.results.empty()) with_extra_outputs_[layer.output] = &layer;
  }
  for (const Buffer::Kind kind : {Buffer::input, Buffer::output}) {
    int index = 0;
    for (const ValueId id : kind == Buffer::input ? graph.inputs : outputs) {
      buffers_[id] = add_buffer({kind, index++, rows_of(values[id]), row_bytes(values[id])});
    }
  }
  if (graph.loop_flag != kNoValue) tiled_.table.loop_flag = buffers_[graph.loop_flag];
}

int TableBuilder::add_buffer(const Buffer& buffer) {
  tiled_.table.buffers.push_back(buffer);
  return static_cast<int>(tiled_.table.buffers.size()) - 1;
}

int TableBuilder::temporary(i64 rows, i64 row_bytes) {
  return add_buffer({Buffer::workspace, 0, rows, round_up(row_bytes, 128)});
}

int TableBuilder::counters(i64 rows, i64 columns) {
  return add_buffer({Buffer::counters, 0, rows, 4 * columns});
}

Stored TableBuilder::stored(ValueId id) {
  if (id == kNoValue) return {};
  const Value& v = values_[id];
  if (buffers_[id] == kNoBuffer) {
    buffers_[id] = v.kind != Value::computed ? packed({{.layout = Packing::plain, .weight = id}})
                                             : temporary(rows_of(v), row_bytes(v));
  }
  return {buffers_[id], v.dtype};
}

Stored TableBuilder::most_exact(ValueId id) {
  if (id == kNoValue || exact_buffers_[id] == kNoBuffer) return stored(id);
  return {exact_buffers_[id], DType::f32};
}

bool TableBuilder::share_buffer(ValueId result, ValueId source) {
  if (buffers_[result] != kNoBuffer) return false;
  buffers_[result] = stored(source).buffer;
  exact_buffers_[result] = exact_buffers_[source];
  return true;
}

bool TableBuilder::pack_result(ValueId id) {
  const Value& v = values_[id];
  if (!uses_[id].packable || buffers_[id] != kNoBuffer || rows_of(v) >= 1 << 24 ||
      !is_half(v.dtype) || columns_of(v) % linear::kBlockK != 0)
    return false;
  buffers_[id] = temporary(columns_of(v) / linear::kBlockK, rows_of(v) * linear::kLineBytes);
  packed_values_.insert(id);
  return true;
}

int TableBuilder::exact_output(ValueId id, bool even_if_unread) {
  const Value& v = values_[id];
  if ((!uses_[id].added && !even_if_unread) || v.dtype == DType::f32) return kNoBuffer;
  return exact_buffers_[id] = temporary(rows_of(v), columns_of(v) * 4);
}

int TableBuilder::packed(std::vector<Packing> parts) {
  std::erase_if(parts, [](const Packing& part) { return part.weight == kNoValue; });
  if (parts.empty()) return kNoBuffer;
  const Value& source = values_[parts[0].weight];
  if (source.kind == Value::state) parts[0].weight = graph_.states[source.index];
  const auto [place, is_new] = packed_.try_emplace(parts);
  if (is_new) {
    if (source.kind == Value::state && !packed_states_.insert(source.index).second) {
      fail("state {} is a cache, so only attention layers of one head size can use it",
           quote(source.name));
    }
    Buffer buffer = packed_buffer(parts[0], source);
    if (source.kind == Value::state) buffer.kind = Buffer::state;
    place->second = add_buffer(buffer);
    for (Packing part : parts) {
      part.weight = values_[part.weight].index;
      part.buffer = place->second;
      tiled_.table.packings.push_back(part);
    }
  }
  return place->second;
}

int TableBuilder::constant(const std::vector<float>& values) {
  if (values.empty()) return kNoBuffer;
  const auto [place, is_new] = constants_.try_emplace(values);
  if (is_new) {
    auto& constants = tiled_.table.constants;
    // Padded to the 16 bytes that a task may load at once.
    constants.emplace_back(values).resize(round_up(values.size(), 4));
    place->second = add_buffer({Buffer::constant, static_cast<int>(constants.size()) - 1, 1,
                                std::ssize(constants.back()) * 4});
  }
  return place->second;
}

void TableBuilder::add_operation(OperationSpec operation) {
  Table& table = tiled_.table;
  const auto [variant, is_new] = variants_.try_emplace(operation.variant, variants_.size());
  if (is_new) table.variants.push_back(operation.variant);
  const Value& shape = values_[operation.shape_of];
  Operation& added = table.operations.emplace_back(
      Operation{.label = std::move(operation.label),
                .variant = variant->second,
                .axis = greater(0, shape.axis()),
                .rows_per_item = operation.rows == 0 || shape.axis() == kNoAxis
                                     ? rows_per_item(shape)
                                     : static_cast<int>(operation.rows / shape.shape.front()),
                .operands = std::vector(operation.operands.rbegin()->first + 1, kNoBuffer),
                .first_task = static_cast<int>(table.tasks.size())});
  for (const auto& [place, buffer] : operation.operands) added.operands[place] = buffer;
  for (const auto& [place, scalar] : operation.scalars) added.scalars.at(place) = scalar;
  if (!operation.writes_value || operation.shape_of >= std::ssize(graph_.values)) return;
  const auto operand_of = [&](ValueId id) {
    return static_cast<int>(std::ranges::find(added.operands, buffers_[id]) -
                            added.operands.begin());
  };
  added.value = operation.shape_of;
  added.value_operand = operand_of(added.value);
  added.packs_value = is_packed(added.value);
  if (!with_extra_outputs_.contains(added.value)) return;
  for (const auto& [field, id] : with_extra_outputs_[added.value]->results) {
    if (buffers_[id] != kNoBuffer && operand_of(id) < std::ssize(added.operands))
      added.extra_results.emplace_back(id, operand_of(id));
  }
}

void TableBuilder::add_task(const Tile& tile, double nanoseconds) {
  Table& table = tiled_.table;
  if (table.tasks.size() == kMaxTasks) {
    fail("{}: the graph needs more than the limit of {} tasks", table.operations.back().label,
         kMaxTasks);
  }
  table.tasks.push_back({.operation = static_cast<int>(table.operations.size()) - 1, .tile = tile});
  ++table.operations.back().tasks;
  tiled_.task_ns.push_back(static_cast<float>(nanoseconds));
}

void TableBuilder::add_turns(const std::function<Tile(int)>& tile_of, double nanoseconds) {
  tiled_.pinned.insert(static_cast<int>(tiled_.table.operations.size()) - 1);
  for (int worker = 0; worker < machine_.workers; ++worker) add_task(tile_of(worker), nanoseconds);
}

void TableBuilder::add_small_tasks(i64 rows, i64 columns, int at_once) {
  // A wide table often runs with few of its rows, and those should spread over the workers too.
  const int tasks = machine_.workers * (machine_.wide && rows > 1024 ? 4 : 1);
  const i64 pieces =
      std::min<i64>(round_up(ceil_div(rows * columns, tasks), at_once), at_once << 12);
  const i64 tile_columns = std::min(columns, pieces);
  const i64 tile_rows = pieces / tile_columns;
  for (i64 row = 0; row < rows; row += tile_rows) {
    for (i64 column = 0; column < columns; column += tile_columns) {
      add_task(
          {static_cast<int>(row), static_cast<int>(std::min(tile_rows, rows - row)),
           static_cast<int>(column), static_cast<int>(std::min(tile_columns, columns - column))},
          cost::kTaskNs * (1 + static_cast<double>(pieces) / at_once));
    }
  }
}

}  // namespace mpk
