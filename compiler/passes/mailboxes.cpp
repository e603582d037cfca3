#include "runtime/plan/mailboxes.h"

#include <algorithm>
#include <set>

#include "compiler/lower/cost.h"
#include "compiler/passes/passes.h"
#include "tasks/rowwise/clear/params.h"

namespace mpk {
namespace {

/// Each task that empties mailboxes stores about this many bytes, unless the workers are too few.
constexpr i64 kClearedBytes = 16 << 10;

struct Polling {
  std::map<int, TaskVariant> variants;  ///< In place of the table's.
  std::set<int> mailboxes;
  int operations = 0;
};

/// A variant polls in all its operations or in none, so that the kernel has one copy of it.
Polling find_polling(const Table& table) {
  Polling polling;
  std::map<int, std::vector<int>> users;
  for (int index = 0; index < std::ssize(table.operations); ++index)
    users[table.operations[index].variant].push_back(index);
  const BufferHistories histories(table);
  for (const auto& [number, operations] : users) {
    TaskVariant variant = table.variants[number];
    const TaskType& type = *variant.type;
    if (type.polling_variant == nullptr) continue;
    variant.fields = type.polling_variant(variant.fields);
    std::set<int> mailboxes;
    bool is_safe = true;
    for (const int index : operations) {
      const Operation& operation = table.operations[index];
      const Tile& tile = table.tasks[operation.first_task + operation.tasks - 1].tile;
      is_safe &= type.accepts(variant.fields, tile, operation.scalars);
      if (!is_safe) break;
      for (const Access& access : type.accesses(variant.fields, tile, operation.scalars)) {
        if (!access.polled) continue;
        is_safe &= histories.may_poll(index, access);
        const int buffer = operation.operands[access.operand];
        if (table.buffers[buffer].kind == Buffer::workspace) mailboxes.insert(buffer);
      }
    }
    if (!is_safe || mailboxes.empty()) continue;
    polling.variants[number] = variant;
    polling.mailboxes.merge(mailboxes);
    polling.operations += static_cast<int>(operations.size());
  }
  return polling;
}

/// They have one shape.
void add_clearing(std::span<const int> mailboxes, i64 task_bytes, Tiled& tiled) {
  Table& table = tiled.table;
  const Buffer& shape = table.buffers[mailboxes[0]];
  Operation operation{.label = "emptying mailboxes",
                      .variant = static_cast<int>(table.variants.size()) - 1,
                      .operands = {mailboxes.begin(), mailboxes.end()},
                      .first_task = static_cast<int>(table.tasks.size())};
  operation.scalars[clear::kMailboxes] = static_cast<int>(mailboxes.size());
  const auto pieces = static_cast<int>(shape.pitch / 16);
  const i64 column_bytes = 16 * shape.rows * std::ssize(mailboxes);
  const auto step = static_cast<int>(round_up(ceil_div(task_bytes, column_bytes), 8));
  for (int piece = 0; piece < pieces; piece += step, ++operation.tasks) {
    const Tile tile{0, static_cast<int>(shape.rows), piece, std::min(step, pieces - piece)};
    table.tasks.push_back({.operation = static_cast<int>(table.operations.size()), .tile = tile});
    tiled.task_ns.push_back(static_cast<float>(
        cost::kTaskNs + static_cast<double>(column_bytes * tile.columns) / cost::kL2BytesPerNs));
  }
  table.operations.push_back(std::move(operation));
}

}  // namespace

Tiled open_mailboxes(Tiled tiled) {
  Table& table = tiled.table;
  const Polling polling = find_polling(table);
  std::map<std::pair<i64, i64>, std::vector<int>> by_shape;
  double bytes = 0;
  for (const int b : polling.mailboxes) {
    by_shape[{table.buffers[b].rows, table.buffers[b].pitch}].push_back(b);
    bytes += static_cast<double>(table.buffers[b].rows * table.buffers[b].pitch);
  }
  const double clearing_ns =
      cost::kHandOffNs + cost::kTaskNs + bytes / (cost::kL2BytesPerNs * table.workers);
  if (polling.operations * cost::kPollingGainNs < 2 * clearing_ns) return tiled;

  for (const auto& [number, variant] : polling.variants) table.variants[number] = variant;
  for (const int b : polling.mailboxes) table.buffers[b].kind = Buffer::mailbox;
  table.variants.emplace_back(clear::Variant{});
  const i64 task_bytes = std::max(kClearedBytes, static_cast<i64>(2 * bytes) / table.workers);
  for (const auto& [shape, all] : by_shape) {
    for (size_t first = 0; first < all.size(); first += kMaxOperands)
      add_clearing(std::span(all).subspan(first, lesser<size_t>(kMaxOperands, all.size() - first)),
                   task_bytes, tiled);
  }
  return tiled;
}

}  // namespace mpk
