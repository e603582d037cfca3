#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/trace/trace.h"

namespace mpk {
namespace {

using Parts = std::array<double, Span::kParts>;
constexpr int kNone = -1;

/// An operation's last layer, as it is written: the same in every pass of a repeat.
std::string op_of(const Operation& operation) {
  const size_t plus = operation.label.rfind(") + ");
  std::string name = operation.label.substr(plus == std::string::npos ? 0 : plus + 4);
  const size_t index = name.find(" at i=");
  if (index < name.find(" (")) name.erase(index, name.find(" (") - index);
  return name;
}

/// Sums of times, in the order in which their ops first run.
class ByOp {
 public:
  explicit ByOp(const Table& table) {
    std::map<std::string, size_t> known;
    for (const Operation& operation : table.operations) {
      const auto [place, is_new] = known.try_emplace(op_of(operation), rows_.size());
      if (is_new) rows_.emplace_back(place->first, Parts{});
      row_of_.push_back(place->second);
    }
  }

  void add(int operation, const Parts& parts, double share = 1) {
    for (int p = 0; p < Span::kParts; ++p) {
      rows_[row_of_[operation]].second[p] += parts[p] * share;
      total_[p] += parts[p] * share;
    }
  }

  [[nodiscard]] std::string text(std::string_view title) const {
    std::string text =
        fmt::format("{}, in us:\n{:>9}{:>9}\n", title, fmt::join(Span::kNames, ""), "all");
    const auto line = [&](const Parts& parts, std::string_view name) {
      text += fmt::format("{:9.1f}{:9.1f}  {}\n", fmt::join(parts, ""),
                          std::accumulate(parts.begin(), parts.end(), 0.0), name);
    };
    for (const auto& [name, parts] : rows_) line(parts, name);
    line(total_, "all");
    return text;
  }

 private:
  std::vector<std::pair<std::string, Parts>> rows_;
  std::vector<size_t> row_of_;  ///< By operation.
  Parts total_{};
};

/// Walks back from the last task to end, each time to the task that held it up. On that path
/// "event" is the hand-off alone: from that task's end until this one sees its event.
ByOp critical_path(const Table& table, std::span<const Span> spans) {
  std::vector<int> before(spans.size());
  std::vector<int> latest(table.workers, kNone);
  std::vector<int> last_signal(table.events.size(), kNone);
  const auto later = [&](int a, int b) {
    return a == kNone || (b != kNone && spans[b].end >= spans[a].end) ? b : a;
  };
  int last = kNone;
  for (int t = 0; t < std::ssize(spans); ++t) {
    const Task& task = table.tasks[t];
    before[t] = std::exchange(latest[task.worker], t);
    if (task.wait != kNoEvent) before[t] = later(before[t], last_signal[task.wait]);
    for (const int event : table.signals_of(task))
      last_signal[event] = later(last_signal[event], t);
    last = later(last, t);
  }
  ByOp path(table);
  for (int t = last; t != kNone; t = before[t]) {
    Parts parts = spans[t].parts;
    parts[Span::kEvent] += spans[t].start - (before[t] == kNone ? 0 : spans[before[t]].end);
    path.add(table.tasks[t].operation, parts);
  }
  return path;
}

}  // namespace

std::string summarise(const Table& table, std::span<const Span> spans) {
  ByOp average(table);
  for (size_t t = 0; t < spans.size(); ++t)
    average.add(table.tasks[t].operation, spans[t].parts, 1.0 / table.workers);
  return average.text("an average SM") + critical_path(table, spans).text("the critical path");
}

}  // namespace mpk
