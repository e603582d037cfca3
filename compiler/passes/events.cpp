// An event stands for a set of producers. Tasks that need the same set share it, and since a task
// waits only once, no two events have the same consumers either.
#include <algorithm>
#include <set>
#include <utility>

#include "compiler/passes/passes.h"
#include "runtime/plan/hazards.h"

namespace mpk {
namespace {

using Producers = std::vector<int>;
using SharedClock = std::shared_ptr<const Clock>;

/// What older tasks had waited for is forgotten, to bound memory. That can only add waits.
constexpr int kRememberedOperations = 256;

/// An operation's events become one when they would cost more than this many signals for each
/// producer.
constexpr size_t kMostSignals = 4;

class EventDeriver {
 public:
  explicit EventDeriver(Table& table)
      : table_(table),
        known_(table.workers, std::make_shared<Clock>(table.workers, kNoTask)),
        before_(table.tasks.size()) {}

  void run() {
    for_each_hazard(table_, [&](int task, const Clock& needs) {
      note_needs(task, needs);
      const int s = table_.tasks[task].operation;
      if (task + 1 == table_.operations[s].first_task + table_.operations[s].tasks)
        finish_operation(s);
    });
    write_signals();
  }

 private:
  /// Finished for certain once all of `tasks` have, not counting those tasks themselves.
  [[nodiscard]] Clock implied_by(const Producers& tasks) const {
    std::set<const Clock*> distinct;
    for (const int task : tasks) distinct.insert(before_[task].get());
    Clock implied(table_.workers, kNoTask);
    for (const Clock* clock : distinct) {
      if (clock != nullptr) join(implied, *clock);
    }
    return implied;
  }

  /// The tasks of `needs` that no other of them implies.
  [[nodiscard]] Producers reduce(const Clock& needs) const {
    Producers tasks = needs;
    std::erase(tasks, kNoTask);
    const Clock implied = implied_by(tasks);
    std::erase_if(tasks, [&](int task) { return task <= implied[table_.tasks[task].worker]; });
    return tasks;
  }

  void note_needs(int task, const Clock& needs) {
    if (covers(*known_[table_.tasks[task].worker], needs)) return;
    const auto [entry, is_new] = reduced_.try_emplace(needs);
    if (is_new) entry->second = reduce(needs);
    wanted_.emplace_back(task, &entry->second);
  }

  /// Sets that mostly overlap gain nothing from being apart, and multiply the signals.
  void merge_overlapping() {
    std::set<Producers> distinct;
    for (const auto& [needs, producers] : reduced_) distinct.insert(producers);
    size_t signals = 0;
    std::set<int> all;
    for (const Producers& producers : distinct) {
      signals += producers.size();
      all.insert(producers.begin(), producers.end());
    }
    if (signals <= kMostSignals * all.size()) return;
    Clock latest(table_.workers, kNoTask);
    for (const int task : all) latest[table_.tasks[task].worker] = task;
    const Producers merged = reduce(latest);
    for (auto& [needs, producers] : reduced_) producers = merged;
  }

  void finish_operation(int s) {
    merge_overlapping();
    const Operation& operation = table_.operations[s];
    std::map<int, SharedClock> fired;
    auto wanted = wanted_.begin();
    for (int t = operation.first_task; t < operation.first_task + operation.tasks; ++t) {
      if (wanted != wanted_.end() && wanted->first == t) wait(t, *(wanted++)->second, fired);
      before_[t] = known_[table_.tasks[t].worker];
    }
    wanted_.clear();
    reduced_.clear();
    if (s < kRememberedOperations) return;
    const Operation& old = table_.operations[s - kRememberedOperations];
    std::fill_n(before_.begin() + old.first_task, old.tasks, nullptr);
  }

  void wait(int t, const Producers& producers, std::map<int, SharedClock>& fired) {
    Task& task = table_.tasks[t];
    SharedClock& known = known_[task.worker];
    const auto is_known = [&](int p) { return p <= (*known)[table_.tasks[p].worker]; };
    if (std::ranges::all_of(producers, is_known))
      return;  // An earlier task of this operation waited.
    task.wait = events_.try_emplace(producers, events_.size()).first->second;
    SharedClock& after = fired[task.wait];
    if (!after) {
      Clock clock = implied_by(producers);
      for (const int p : producers) clock[table_.tasks[p].worker] = p;
      after = std::make_shared<Clock>(std::move(clock));
    }
    if (covers(*after, *known)) {
      known = after;
    } else {
      Clock both = *after;
      join(both, *known);
      known = std::make_shared<Clock>(std::move(both));
    }
  }

  void write_signals() {
    table_.events.resize(events_.size());
    for (const auto& [producers, event] : events_) {
      table_.events[event] = static_cast<int>(producers.size());
      for (const int p : producers) ++table_.tasks[p].signals;
    }
    int total = 0;
    for (Task& task : table_.tasks) {
      task.first_signal = total;
      total += std::exchange(task.signals, 0);
    }
    table_.signals.resize(total);
    for (const auto& [producers, event] : events_) {
      for (const int p : producers) {
        Task& task = table_.tasks[p];
        table_.signals[task.first_signal + task.signals++] = event;
      }
    }
  }

  Table& table_;
  std::vector<SharedClock> known_;   ///< Finished, as far as each worker has waited.
  std::vector<SharedClock> before_;  ///< Finished when each task starts.
  std::map<Producers, int> events_;
  // Of the current operation:
  std::map<Clock, Producers> reduced_;
  std::vector<std::pair<int, const Producers*>> wanted_;
};

}  // namespace

Table derive_events(Table table) {
  EventDeriver(table).run();
  return table;
}

}  // namespace mpk
