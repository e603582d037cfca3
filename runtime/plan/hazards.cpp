#include "runtime/plan/hazards.h"

#include <map>
#include <set>

#include "runtime/io/fail.h"

namespace mpk {
namespace {

/// The tasks of one operation that make the same access. Grouping them keeps an all-to-all
/// dependency linear in its tasks.
using Group = std::shared_ptr<std::vector<int>>;

struct Region {
  bool write;  // First, so that an operation's reads sort before its writes.
  int buffer;
  i64 row_begin, row_end, byte_begin, byte_end;
  bool sparse = false, early = false;

  auto operator<=>(const Region&) const = default;
};

struct Cell {
  Group writer;
  std::vector<Group> readers;
};

/// A buffer, cut at every edge of every access to it. Cells are made when first touched.
class Grid {
 public:
  void cut(const Region& region) {
    for (const i64 row : {region.row_begin, region.row_end}) add_cut(rows_, row);
    for (const i64 byte : {region.byte_begin, region.byte_end}) add_cut(bytes_, byte);
  }

  template <class Visit>
  void for_each_cell(const Region& region, Visit visit) {
    cells_.resize(rows_.size() * bytes_.size());
    const size_t first = index(bytes_, region.byte_begin);
    const size_t last = index(bytes_, region.byte_end);
    for (size_t r = index(rows_, region.row_begin); rows_[r] < region.row_end; ++r) {
      for (size_t c = first; c < last; ++c) visit(cells_[r * bytes_.size() + c]);
    }
  }

 private:
  static size_t index(const std::vector<i64>& cuts, i64 at) {
    return std::ranges::lower_bound(cuts, at) - cuts.begin();
  }
  static void add_cut(std::vector<i64>& cuts, i64 at) {
    const auto place = std::ranges::lower_bound(cuts, at);
    if (place == cuts.end() || *place != at) cuts.insert(place, at);
  }

  std::vector<i64> rows_, bytes_;
  std::vector<Cell> cells_;
};

class Tracker {
 public:
  explicit Tracker(const Table& table) : table_(table), grids_(table.buffers.size()) {
    for (const Task& task : table.tasks) {
      for_each_region(task, [&](const Region& region) { grids_[region.buffer].cut(region); });
    }
    for (const Region& output : outputs()) grids_[output.buffer].cut(output);
  }

  void enter(const Operation& operation, const std::function<void(int, const Clock&)>& visit) {
    std::map<Region, Group> groups;
    for (int t = operation.first_task; t < operation.first_task + operation.tasks; ++t) {
      for_each_region(table_.tasks[t], [&](const Region& region) {
        Group& group = groups[region];
        if (!group) group = std::make_shared<std::vector<int>>();
        group->push_back(t);
      });
    }
    std::vector<std::vector<int>> needs;  // For each group.
    std::vector<std::vector<size_t>> groups_of(operation.tasks);
    for (const auto& [region, group] : groups) {
      for (const int t : *group) groups_of[t - operation.first_task].push_back(needs.size());
      needs.push_back(record(region, group, operation));
    }
    Clock clock;
    for (int i = 0; i < operation.tasks; ++i) {
      clock.assign(table_.workers, kNoTask);
      for (const size_t group : groups_of[i]) {
        for (const int earlier : needs[group]) {
          int& latest = clock[table_.tasks[earlier].worker];
          latest = std::max(latest, earlier);
        }
      }
      visit(operation.first_task + i, clock);
    }
  }

  void check_outputs() {
    for (const Region& output : outputs()) {
      grids_[output.buffer].for_each_cell(output, [&](const Cell& cell) {
        if (!cell.writer) {
          fail("no task writes part of output {}", table_.buffers[output.buffer].tensor);
        }
      });
    }
  }

 private:
  /// Only what tasks write orders anything. Counters belong to one operation.
  template <class Visit>
  void for_each_region(const Task& task, Visit visit) const {
    for (const Access& a : table_.accesses_of(task)) {
      const int buffer = table_.operations[task.operation].operands[a.operand];
      const Buffer::Kind kind = table_.buffers[buffer].kind;
      if (kind != Buffer::output && kind != Buffer::workspace && kind != Buffer::state &&
          kind != Buffer::mailbox)
        continue;
      visit(Region{a.write, buffer, a.row_begin, a.row_end, a.byte_begin, a.byte_end, a.sparse,
                   a.early});
    }
  }

  [[nodiscard]] std::vector<Region> outputs() const {
    std::vector<Region> regions;
    for (int b = 0; b < std::ssize(table_.buffers); ++b) {
      const Buffer& buffer = table_.buffers[b];
      if (buffer.kind == Buffer::output)
        regions.push_back({true, b, 0, buffer.rows, 0, buffer.pitch});
    }
    return regions;
  }

  /// Notes a group's access, and returns the tasks that it conflicts with.
  std::vector<int> record(const Region& region, const Group& group, const Operation& operation) {
    std::set<Group> conflicts;
    if (region.write && !region.sparse && group->size() > 1) conflicts.insert(group);
    grids_[region.buffer].for_each_cell(region, [&](Cell& cell) {
      if (cell.writer && region.early) {
        fail("{} reads ahead of its event what {} writes", table_.name_of(group->front()),
             table_.name_of(cell.writer->front()));
      }
      if (cell.writer) conflicts.insert(cell.writer);
      if (region.write) {
        conflicts.insert(cell.readers.begin(), cell.readers.end());
        cell = {group, {}};
      } else {
        if (!cell.writer && table_.buffers[region.buffer].kind != Buffer::state)
          fail("{} reads memory that no task wrote", table_.name_of(group->front()));
        cell.readers.push_back(group);
      }
    });
    std::vector<int> tasks;
    for (const Group& other : conflicts) {
      if (other->front() >= operation.first_task) {
        fail("{} overwrites memory that task {} of the same operation uses",
             table_.name_of(group->back()), other->front());
      }
      tasks.insert(tasks.end(), other->begin(), other->end());
    }
    return tasks;
  }

  const Table& table_;
  std::vector<Grid> grids_;
};

}  // namespace

void for_each_hazard(const Table& table, const std::function<void(int, const Clock&)>& visit) {
  Tracker tracker(table);
  for (const Operation& operation : table.operations) tracker.enter(operation, visit);
  tracker.check_outputs();
}

}  // namespace mpk
