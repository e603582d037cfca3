// Runs the real table on CPU threads, with the tasks' host twins.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <random>
#include <utility>

#include "runtime/device/threads.h"
#include "runtime/executor/backend.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

/// The state of one run. Threads take whichever task its worker's order and its event allow.
class TaskQueue {
 public:
  TaskQueue(const Table& table, std::optional<u64> seed)
      : table_(table),
        successor_(table.tasks.size()),
        counts_(table.events.size()),
        waiting_(table.events.size()) {
    if (seed) random_.emplace(*seed);
    std::vector<std::optional<int>> first(table.workers);
    for (int t = static_cast<int>(table.tasks.size()) - 1; t >= 0; --t) {
      successor_[t] = std::exchange(first[table.tasks[t].worker], t);
    }
    for (const std::optional<int> task : first) offer(task);
  }

  /// Empty once no task is running and none can start.
  std::optional<int> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ready_.empty() || running_ == 0; });
    if (ready_.empty()) return std::nullopt;
    // Half the picks stay with the newest task, which lets some workers get far ahead.
    if (random_ && (*random_)() % 2 == 0)
      std::swap(ready_[(*random_)() % ready_.size()], ready_.back());
    const int task = ready_.back();
    ready_.pop_back();
    ++running_;
    return task;
  }

  /// A task that failed releases nothing, so the run drains.
  void finish(int task, bool succeeded) {
    const std::scoped_lock lock(mutex_);
    --running_;
    changed_.notify_all();
    if (!succeeded) return;
    for (const int event : table_.signals_of(table_.tasks[task])) {
      if (++counts_[event] < table_.events[event]) continue;
      for (const int waiter : std::exchange(waiting_[event], {})) ready_.push_back(waiter);
    }
    offer(successor_[task]);
  }

  void check_finished() const {
    std::optional<int> first;
    for (const std::vector<int>& waiters : waiting_) {
      for (const int task : waiters) first = std::min(first.value_or(task), task);
    }
    if (!first) return;
    fail<RunError>("the run cannot finish: {}",
                   describe_wait(table_, *first, counts_[table_.tasks[*first].wait]));
  }

 private:
  void offer(std::optional<int> task) {
    if (!task) return;
    const int event = table_.tasks[*task].wait;
    const bool fired = event == kNoEvent || counts_[event] >= table_.events[event];
    (fired ? ready_ : waiting_[event]).push_back(*task);
  }

  const Table& table_;
  std::vector<std::optional<int>> successor_;  ///< Each task's worker's next task.
  std::vector<int> counts_;
  std::vector<std::vector<int>> waiting_;
  std::vector<int> ready_;
  int running_ = 0;
  std::optional<std::mt19937_64> random_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

u32 nanoseconds() {
  return static_cast<u32>(std::chrono::steady_clock::now().time_since_epoch() /
                          std::chrono::nanoseconds(1));
}

int interrupt_of(const Loop& loop) {
  return loop.interrupted == nullptr ? kGoOn : __atomic_load_n(loop.interrupted, __ATOMIC_RELAXED);
}

class HostBackend final : public Backend {
 public:
  explicit HostBackend(std::optional<u64> order_seed) : order_seed_(order_seed) {}

  void load(const Table& table, std::span<const Operand> buffers) override {
    for (const Operation& operation : table.operations) {
      if (table.variants[operation.variant].type->run == nullptr)
        fail("{} is CUDA code, which needs a GPU: the host executor cannot run it",
             operation.label);
    }
    table_ = &table;
    buffers_ = buffers;
    times_.resize(table.tasks.size());
  }

  void check_pointer(const void* /*pointer*/) const override {}

  void pack(const linear::PackJob& job, Stream /*stream*/) override {
    parallel_for(job.pieces(), 1 << 16, [&](i64 begin, i64 end) {
      for (i64 i = begin; i < end; ++i) job.move(i);
    });
  }

  void pack(const linear::lossless::PackJob& job, std::vector<Memory>& spills,
            Stream /*stream*/) override {
    std::atomic<u32> count = 0;
    linear::lossless::PackJob pass = job;
    const auto run = [&](i64 begin, i64 end) {
      for (i64 i = begin; i < end; ++i) pass.run(i, [&] { return count++; });
    };
    parallel_for(job.pieces(), 1 << 9, run);
    if (count == 0) return;
    pass.spills = spills.emplace_back(Device::cpu, count * job.spill_bytes()).data();
    parallel_for(job.pieces(), 1 << 9, run);
  }

  void quantise(const QuantiseJob& job, Stream /*stream*/) override {
    parallel_for(job.pieces(), 1 << 10, [&](i64 begin, i64 end) {
      for (i64 i = begin; i < end; ++i) job.run(static_cast<int>(i));
    });
  }

  void launch(std::span<const u64> bindings, const LiveItems& live_items, const Loop& loop,
              Stream /*stream*/) override {
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(loop.slice_ms);
    std::vector<u64> moving(bindings.begin(), bindings.end());
    for (int step = 1;; ++step) {
      run_table(moving, live_items, loop);
      if (step == loop.steps || interrupt_of(loop) != kGoOn ||
          std::chrono::steady_clock::now() > end ||
          *reinterpret_cast<const int*>(moving[buffers_[table_->loop_flag].binding]) == 0)
        return;
      for (const MovingOutput& output : loop.moving) moving[output.binding] += output.bytes;
    }
  }

  [[nodiscard]] bool faulted() const override { return false; }
  [[nodiscard]] bool is_running(Stream /*stream*/) const override { return false; }
  void synchronize(Stream /*stream*/) override {}
  [[nodiscard]] std::vector<TaskTimes> times() const override { return times_; }

 private:
  void run_table(std::span<const u64> bindings, const LiveItems& live_items, const Loop& loop) {
    TaskQueue queue(*table_, order_seed_);
    parallel_for(order_seed_ ? 1 : table_->workers, 1, [&](i64 /*begin*/, i64 /*end*/) {
      while (const std::optional<int> task = queue.take()) {
        try {
          if (interrupt_of(loop) == kAbandon) fail<RunError>("the run was abandoned");
          const u32 start = nanoseconds();
          run_task(*task, bindings, live_items);
          times_[*task] = {start, start, nanoseconds()};
        } catch (...) {
          queue.finish(*task, false);
          throw;
        }
        queue.finish(*task, true);
      }
    });
    queue.check_finished();
  }

  void run_task(int index, std::span<const u64> bindings, const LiveItems& live_items) const try {
    Descriptor task = describe(*table_, index, buffers_);
    for (Operand& operand : task.operands) operand.address += bindings[operand.binding];
    task.tile.rows = task.live_rows(live_items);
    const TaskVariant& variant = table_->variants[task.variant];
    if (task.tile.rows > 0) variant.type->run(variant.fields, task);
  } catch (const BadIndex& bad) {
    throw RunError(describe_bad_index(*table_, index, bad.index));
  }

  std::optional<u64> order_seed_;
  const Table* table_ = nullptr;
  std::span<const Operand> buffers_;
  std::vector<TaskTimes> times_;
};

}  // namespace

std::unique_ptr<Backend> make_host_backend(std::optional<u64> order_seed) {
  return std::make_unique<HostBackend>(order_seed);
}

}  // namespace mpk
