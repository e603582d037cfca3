#include <algorithm>
#include <bit>
#include <deque>

#include "compiler/passes/buffer_uses.h"
#include "compiler/passes/passes.h"

namespace mpk {
namespace {

/// Reusing a buffer makes its new writers wait for its old readers. That costs nothing once those
/// are two dependencies back, or this many operations back in a graph of independent branches.
constexpr int kSettledOperations = 16;

struct Released {
  int buffer;
  int operation, depth;  ///< Of its last use.
};

}  // namespace

Table plan_memory(Table table) {
  const int operations = static_cast<int>(table.operations.size());
  std::vector<int> depth(operations);  // Dependencies before each operation.
  std::vector<int> depth_after(table.buffers.size());
  std::vector<int> last_use(table.buffers.size());
  for (int s = 0; s < operations; ++s) {
    const std::vector<BufferUse> uses = uses_of(table, table.operations[s]);
    for (const BufferUse use : uses) depth[s] = std::max(depth[s], depth_after[use.buffer]);
    for (const BufferUse use : uses) {
      if (use.write) depth_after[use.buffer] = depth[s] + 1;
      last_use[use.buffer] = s;
    }
  }

  // Tenants of one buffer have the same rows, and pitches within a factor of two.
  std::map<std::pair<i64, u64>, std::deque<Released>> free_lists;
  const auto free_list = [&](const Buffer& b) -> std::deque<Released>& {
    return free_lists[{b.rows, std::bit_ceil(static_cast<u64>(b.pitch))}];
  };
  std::vector<Buffer> shared;
  std::vector<int> home(table.buffers.size(), kNoBuffer);
  const auto add = [&](int b) {
    home[b] = static_cast<int>(shared.size());
    shared.push_back(table.buffers[b]);
  };
  for (int b = 0; b < std::ssize(table.buffers); ++b) {
    if (table.buffers[b].kind != Buffer::workspace) add(b);
  }
  for (int s = 0; s < operations; ++s) {
    const std::vector<BufferUse> uses = uses_of(table, table.operations[s]);
    for (const auto& [b, write] : uses) {
      if (home[b] != kNoBuffer) continue;
      std::deque<Released>& list = free_list(table.buffers[b]);
      if (list.empty() ||
          (list[0].depth + 2 > depth[s] && list[0].operation + kSettledOperations > s)) {
        add(b);
        continue;
      }
      home[b] = list.front().buffer;
      list.pop_front();
      shared[home[b]].pitch = std::max(shared[home[b]].pitch, table.buffers[b].pitch);
    }
    for (const auto& [b, write] : uses) {
      if (table.buffers[b].kind != Buffer::workspace || last_use[b] != s) continue;
      last_use[b] = -1;  // An operation may use a buffer twice.
      free_list(table.buffers[b]).push_back({home[b], s, depth[s]});
    }
    for (int& operand : table.operations[s].operands) {
      if (operand != kNoBuffer) operand = home[operand];
    }
  }
  for (Packing& packing : table.packings) packing.buffer = home[packing.buffer];
  if (table.loop_flag != kNoBuffer) table.loop_flag = home[table.loop_flag];
  table.buffers = std::move(shared);
  return table;
}

}  // namespace mpk
