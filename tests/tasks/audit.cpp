#include "tests/tasks/audit.h"

#include <algorithm>
#include <cstring>

#include "compiler/check/harness.h"
#include "runtime/io/fail.h"

namespace mpk::test {
namespace {

/// Of an operation with more tasks, this many are audited, the first and the last among them.
constexpr int kAuditedTasks = 6;
constexpr size_t kMarginBytes = 4096;
/// NaN in every type that has one, and -1 as an integer.
constexpr char kReadPoison = '\xff';
/// It differs, so that poison which is copied from an input to an output shows.
constexpr char kWritePoison = '\xfe';

/// A copy of one operand that holds its declared bytes, and poison in and around the rest.
class Shadow {
 public:
  Shadow(const Operand& real, const Buffer& buffer, std::vector<Access> accesses)
      : real_(real),
        accesses_(std::move(accesses)),
        poison_(std::ranges::any_of(accesses_, &Access::write) ? kWritePoison : kReadPoison),
        bytes_(buffer.rows * buffer.pitch + 2 * kMarginBytes, poison_) {
    for_each_run([&](const Access& /*access*/, size_t at, size_t size) {
      std::memcpy(data() + at, real_.row(0) + at, size);
    });
    expected_ = bytes_;
  }

  [[nodiscard]] Operand operand() { return {reinterpret_cast<u64>(data()), real_.pitch, 0}; }

  /// After the task has run on the copy.
  [[nodiscard]] bool wrote_undeclared() {
    for_each_run([&](const Access& access, size_t at, size_t size) {
      if (access.write) std::memcpy(&expected_[kMarginBytes + at], data() + at, size);
    });
    return expected_ != bytes_;
  }

  /// After the task has run on both.
  [[nodiscard]] bool differs_from_real() {
    bool differs = false;
    for_each_run([&](const Access& access, size_t at, size_t size) {
      differs |= access.write && std::memcmp(data() + at, real_.row(0) + at, size) != 0;
    });
    return differs;
  }

 private:
  char* data() { return &bytes_[kMarginBytes]; }

  /// Calls `visit(access, offset, size)` for each row of each access.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    for (const Access& access : accesses_) {
      for (i64 row = access.row_begin; row < access.row_end; ++row)
        visit(access, row * real_.pitch + access.byte_begin, access.byte_end - access.byte_begin);
    }
  }

  Operand real_;
  std::vector<Access> accesses_;
  char poison_;
  std::string bytes_, expected_;
};

/// Runs a task on copies of its operands, and then on the real ones. Returns its fault, if any.
std::string run_audited(const Table& table, const Descriptor& task,
                        const std::vector<Access>& accesses) {
  const Operation& operation = table.operations[table.tasks[task.id].operation];
  const TaskVariant& variant = table.variants[task.variant];
  const auto run = variant.type->run;
  std::map<int, Shadow> shadows;
  Descriptor copy = task;
  for (int i = 0; i < std::ssize(operation.operands); ++i) {
    if (operation.operands[i] == kNoBuffer) continue;
    std::vector<Access> own = accesses;
    std::erase_if(own, [&](const Access& access) { return access.operand != i; });
    copy.operands[i] =
        shadows.try_emplace(i, task.operands[i], table.buffers[operation.operands[i]], own)
            .first->second.operand();
  }
  std::string fault;
  try {
    run(variant.fields, copy);
  } catch (const BadIndex&) {
    fault = "reads an index that it does not declare";
  }
  run(variant.fields, task);
  for (auto& [i, shadow] : shadows) {
    if (fault.empty() && shadow.wrote_undeclared())
      fault = fmt::format("writes bytes of operand {} that it does not declare", i);
  }
  for (auto& [i, shadow] : shadows) {
    if (fault.empty() && shadow.differs_from_real())
      fault = fmt::format("reads bytes that it does not declare, which change operand {}", i);
  }
  return fault;
}

bool is_audited(int task, const Operation& operation) {
  for (int pick = 0; pick < kAuditedTasks; ++pick) {
    if (task - operation.first_task == pick * (operation.tasks - 1) / (kAuditedTasks - 1))
      return true;
  }
  return false;
}

}  // namespace

void Audit::add(const GraphCase& graph) {
  CompileOptions options = host_options(graph.workers);
  options.cc = graph.host_cc;
  Harness harness(compile_text(graph.json, options), {.device = Device::cpu});
  harness.load(random_data(0));
  const Table& table = harness.session().plan().table;
  std::vector<Operand> buffers(table.buffers.size());
  for (int b = 0; b < std::ssize(buffers); ++b) buffers[b] = harness.session().locate(b);
  LiveItems live{};
  std::ranges::copy(harness.graph().axes, live.of);
  live.of[0] = graph.live_rows;

  for (int t = 0; t < std::ssize(table.tasks); ++t) {
    Descriptor task = describe(table, t, buffers);
    task.tile.rows = task.live_rows(live);
    if (task.tile.rows == 0) continue;
    const TaskVariant& variant = table.variants[task.variant];
    if (!is_audited(t, table.operations[table.tasks[t].operation])) {
      variant.type->run(variant.fields, task);
      continue;
    }
    std::vector<Access> accesses = table.accesses_of(table.tasks[t]);
    std::ranges::for_each(accesses, alter);
    types.emplace(variant.type->name);
    if (const std::string fault = run_audited(table, task, accesses); !fault.empty())
      faults.try_emplace(std::string(variant.type->name), table.name_of(t) + " " + fault);
  }
}

}  // namespace mpk::test
