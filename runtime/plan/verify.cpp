#include "runtime/plan/verify.h"

#include <set>

#include "runtime/io/fail.h"
#include "runtime/io/tensor.h"
#include "runtime/plan/hazards.h"
#include "runtime/plan/ladder.h"
#include "runtime/plan/mailboxes.h"
#include "runtime/plan/packing.h"

namespace mpk {
namespace {

template <class Items>
bool indexes(i64 index, const Items& items) {
  return index >= 0 && index < std::ssize(items);
}

bool within(i64 value, i64 least, i64 most) { return value >= least && value <= most; }

void check_config(const PlanData& plan) {
  const Rung& rung = find_rung(plan.cc);
  const Config& c = plan.config;
  const auto fits = [&](int bytes) { return within(bytes, 0, rung.shared_bytes); };
  if (!fits(c.ring_bytes) || !fits(c.scratch_bytes) || !fits(c.note_floats) ||
      !fits(shared_bytes(c))) {
    fail("it asks for more shared memory than the {} bytes of cc{}", rung.shared_bytes, rung.cc);
  }
  if (c.bindings != std::ssize(plan.inputs) + std::ssize(plan.outputs) + 1) {
    fail("its kernel takes another number of inputs and outputs");
  }
  if (!within(plan.table.workers, 1, kMaxWorkers)) fail("it has {} workers", plan.table.workers);
  if (!within(std::ssize(plan.axes), 1, kMaxAxes)) fail("it has {} axes", plan.axes.size());
  for (const int size : plan.axes) {
    if (!within(size, 1, kMaxSize)) fail("it has an axis of {}", size);
  }
}

/// The steps of a loop need no events between them, since all workers meet after each.
void check_loop(const PlanData& plan) {
  const Table& table = plan.table;
  const bool has_flag = indexes(table.loop_flag, table.buffers) &&
                        table.buffers[table.loop_flag].kind == Buffer::output &&
                        table.buffers[table.loop_flag].pitch == sizeof(int);
  if (plan.config.loops ? !has_flag : table.loop_flag != kNoBuffer)
    fail("its kernel and its table disagree on the flag of a loop");
}

void check_buffers(const PlanData& plan) {
  for (const auto* tensors : {&plan.inputs, &plan.weights, &plan.states, &plan.outputs}) {
    for (const TensorInfo& tensor : *tensors) {
      if (!is_float(tensor.dtype) && !is_narrow(tensor.dtype) && tensor.dtype != DType::i32)
        fail("tensor {} has no known type", quote(tensor.name));
      check_size(tensor);
    }
  }
  const Table& table = plan.table;
  for (const Buffer& b : table.buffers) {
    bool valid = within(b.rows, 1, kMaxSize) && within(b.pitch, 1, 0xffffffff) &&
                 within(b.kind, Buffer::input, Buffer::mailbox);
    if (b.kind == Buffer::input || b.kind == Buffer::output) {
      const auto& tensors = b.kind == Buffer::input ? plan.inputs : plan.outputs;
      valid = indexes(b.tensor, tensors) && b.rows == rows_of(tensors[b.tensor]) &&
              b.pitch == row_bytes(tensors[b.tensor]);
    }
    if (b.kind == Buffer::constant) {
      valid = indexes(b.tensor, table.constants) && b.rows == 1 &&
              b.pitch == std::ssize(table.constants[b.tensor]) * 4;
    }
    if (!valid) fail("buffer {} is malformed", &b - table.buffers.data());
  }
  for (const Packing& p : table.packings) {
    if (!indexes(p.buffer, table.buffers) ||
        !indexes(p.weight,
                 table.buffers[p.buffer].kind == Buffer::state ? plan.states : plan.weights) ||
        !packing_fits(p, plan.source_of(p), table.buffers[p.buffer])) {
      fail("packing {} does not fit its buffer", &p - table.packings.data());
    }
  }
}

void check_task(const Table& table, int index, const TaskType& type) {
  const Task& task = table.tasks[index];
  const Operation& operation = table.operations[task.operation];
  const Tile& t = task.tile;
  const auto sane = [](int value) { return within(value, 0, 2 * kMaxSize); };
  if (!within(task.worker, 0, table.workers - 1) ||
      !std::ranges::all_of(std::array{t.row, t.rows, t.column, t.columns, t.k, t.depth, t.slice},
                           sane) ||
      !type.accepts(table.variants[operation.variant].fields, t, operation.scalars)) {
    fail("{} is malformed", table.name_of(index));
  }
  const auto is_event = [&](int event) { return indexes(event, table.events); };
  if ((task.wait != kNoEvent && !is_event(task.wait)) || task.first_signal < 0 ||
      !within(task.signals, 0, std::ssize(table.signals) - task.first_signal) ||
      !std::ranges::all_of(table.signals_of(task), is_event)) {
    fail("{} names an event that does not exist", table.name_of(index));
  }
  for (const Access& a : table.accesses_of(task)) {
    if (!indexes(a.operand, operation.operands) || operation.operands[a.operand] == kNoBuffer) {
      fail("{} lacks operand {}", table.name_of(index), a.operand);
    }
    const Buffer& buffer = table.buffers[operation.operands[a.operand]];
    if (!within(a.row_end, a.row_begin + 1, buffer.rows) || a.byte_begin < 0 ||
        !within(a.byte_end, a.byte_begin + 1, buffer.pitch) || a.byte_begin % a.alignment != 0 ||
        buffer.pitch % a.alignment != 0) {
      fail("{} is out of bounds or misaligned in operand {}", table.name_of(index), a.operand);
    }
    if (a.write && (buffer.kind == Buffer::input || buffer.kind == Buffer::weight ||
                    buffer.kind == Buffer::constant)) {
      fail("{} writes an input or a weight", table.name_of(index));
    }
  }
}

void check_operations(const PlanData& plan) {
  const Table& table = plan.table;
  const auto is_operand = [&](int b) { return b == kNoBuffer || indexes(b, table.buffers); };
  int next = 0;
  for (int s = 0; s < std::ssize(table.operations); ++s) {
    const Operation& operation = table.operations[s];
    if (!indexes(operation.variant, table.variants) || operation.operands.size() > kMaxOperands ||
        !std::ranges::all_of(operation.operands, is_operand) || operation.first_task != next ||
        !within(operation.tasks, 1, std::ssize(table.tasks) - next) ||
        !indexes(operation.axis, plan.axes) ||
        !within(operation.rows_per_item, 0, kMaxSize / plan.axes[operation.axis])) {
      fail("operation {} is malformed", s);
    }
    const TaskVariant& variant = table.variants[operation.variant];
    const TaskType& type = *variant.type;
    for (; next < operation.first_task + operation.tasks; ++next) {
      if (table.tasks[next].operation != s) fail("task {} is not in its operation", next);
      check_task(table, next, type);
    }
    const Footprint needs = type.footprint(variant.fields);
    if (!needs.suits(plan.config)) fail("{} needs another shape of worker", operation.label);
    if (!needs.fits(plan.config)) {
      fail("{} needs more shared memory than the kernel sets aside", operation.label);
    }
  }
  if (next != std::ssize(table.tasks)) fail("task {} belongs to no operation", next);
}

/// No event guards counters.
void check_counter_owners(const Table& table) {
  std::set<int> owned;
  for (const Operation& operation : table.operations) {
    for (const int b : operation.operands) {
      if (b != kNoBuffer && table.buffers[b].kind == Buffer::counters && !owned.insert(b).second)
        fail("{} uses counters that another operand has too", operation.label);
    }
  }
}

/// If all of an event's signals come before its first waiter in the table, the earliest unfinished
/// task can always run.
void check_finishes(const Table& table) {
  std::vector<int> signals(table.events.size());
  std::vector<int> first_waiter(table.events.size(), kNoTask);
  for (int t = 0; t < std::ssize(table.tasks); ++t) {
    const Task& task = table.tasks[t];
    if (task.wait != kNoEvent && first_waiter[task.wait] == kNoTask) first_waiter[task.wait] = t;
    for (const int event : table.signals_of(task)) {
      ++signals[event];
      if (first_waiter[event] != kNoTask) {
        fail("{} waits for event {}, which needs the later task {}: a cycle cannot be ruled out",
             table.name_of(first_waiter[event]), event, t);
      }
    }
  }
  for (size_t event = 0; event < signals.size(); ++event) {
    if (signals[event] != table.events[event]) {
      fail("event {} fires at count {}, but is signalled {} times", event, table.events[event],
           signals[event]);
    }
  }
}

void check_order(const Table& table) {
  const Clock nothing(table.workers, kNoTask);
  std::vector<Clock> known(table.workers, nothing);  // Finished, as far as each worker has waited.
  std::vector<Clock> fired(table.events.size());     // Finished, once each event has fired.
  std::vector<int> waiters(table.events.size());
  for (const Task& task : table.tasks) {
    if (task.wait != kNoEvent) ++waiters[task.wait];
  }
  for_each_hazard(table, [&](int t, const Clock& needs) {
    const Task& task = table.tasks[t];
    Clock& clock = known[task.worker];
    if (task.wait != kNoEvent && !fired[task.wait].empty()) {
      join(clock, fired[task.wait]);
      if (--waiters[task.wait] == 0) fired[task.wait] = Clock();
    }
    for (int w = 0; w < table.workers; ++w) {
      if (needs[w] > clock[w]) {
        fail("{} conflicts with {}, but no event orders them", table.name_of(t),
             table.name_of(needs[w]));
      }
    }
    for (const int event : table.signals_of(task)) {
      if (fired[event].empty()) fired[event] = nothing;
      join(fired[event], clock);
      fired[event][task.worker] = t;
    }
  });
}

}  // namespace

void verify(const PlanData& plan) {
  in_context("the plan fails verification", [&] {
    check_config(plan);
    check_buffers(plan);
    check_operations(plan);
    check_loop(plan);
    check_counter_owners(plan.table);
    check_finishes(plan.table);
    check_order(plan.table);
    check_mailboxes(plan.table);
  });
}

}  // namespace mpk
