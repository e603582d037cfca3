#include "runtime/plan/verify.h"

#include <random>

#include "compiler/passes/passes.h"
#include "tasks/attention/paged/params.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {
namespace {

std::string verdict(const std::function<void(PlanData&)>& change) {
  static const Plan kPlan = small_stack();
  return error_of([&] { verify(PlanData::of(altered(kPlan, change))); });
}

Task& first_of(PlanData& plan, int operation) {
  return plan.table.tasks[plan.table.operations[operation].first_task];
}

}  // namespace

TEST_CASE("the verifier rejects a dropped wait") {
  check_has(verdict([](PlanData& p) { first_of(p, 1).wait = kNoEvent; }), "no event orders them");
}

TEST_CASE("the verifier rejects a wrong count") {
  check_has(verdict([](PlanData& p) { ++p.table.events[1]; }), "event 1 fires at count");
  check_has(verdict([](PlanData& p) { --p.table.events[1]; }), "event 1 fires at count");
}

TEST_CASE("the verifier rejects a cycle") {
  check_has(verdict([](PlanData& p) { first_of(p, 0).wait = first_of(p, 2).wait; }), "cycle");
  check_has(verdict([](PlanData& p) { first_of(p, 1).wait = first_of(p, 2).wait; }), "cycle");
}

TEST_CASE("the verifier rejects bad regions") {
  check_has(verdict([](PlanData& p) { first_of(p, 0).tile.row = 1; }), "out of bounds");
  check_has(verdict([](PlanData& p) { first_of(p, 0).tile.column += 16; }),
            "of the same operation");
  check_has(verdict([](PlanData& p) { first_of(p, 0).tile.rows = 7; }), "no task wrote");
  check_has(verdict([](PlanData& p) { p.table.tasks.back().tile.rows = 7; }), "part of output 0");
  check_has(verdict([](PlanData& p) { p.table.operations[1].operands[5] = 0; }), "writes an input");
  check_has(verdict([](PlanData& p) { p.config.ring_bytes += 1024; }), "more shared memory");
  check_has(verdict([](PlanData& p) { p.config.scratch_bytes = 0; }), "more shared memory");
}

TEST_CASE("the verifier rejects a poll that could see an old value") {
  const Plan plan = compile_text(mailbox_cases().front().json, host_options(5));
  const auto verdict_on = [&](const std::function<void(Table&)>& change) {
    return error_of(
        [&] { verify(PlanData::of(altered(plan, [&](PlanData& p) { change(p.table); }))); });
  };
  check_has(verdict_on([](Table& table) { --table.tasks.back().tile.columns; }),
            "is not left empty");
  check_has(verdict_on([](Table& table) {
              table.buffers[table.operations.back().operands[0]].kind = Buffer::workspace;
            }),
            "it is no mailbox");
}

TEST_CASE("the verifier rejects unknown kinds") {
  check_has(verdict([](PlanData& p) { p.table.buffers.back().kind = Buffer::Kind{32}; }),
            "malformed");
  check_has(verdict([](PlanData& p) { p.table.packings[0].layout = Packing::Layout{256}; }),
            "does not fit");
}

TEST_CASE("the verifier rejects a buffer that is reused too early") {
  const Plan plan = compile_text(R"({"version": 1,
    "inputs": {"x": {"shape": [1, 64]}, "y": {"shape": [1, 64]}},
    "weights": {"w": {"shape": [64, 64]}},
    "layers": [{"op": "linear", "input": "x", "weight": "w", "output": "a"},
               {"op": "linear", "input": "a", "weight": "w", "output": "p"},
               {"op": "linear", "input": "y", "weight": "w", "output": "b"},
               {"op": "linear", "input": "b", "weight": "w", "output": "q"}],
    "outputs": ["p", "q"]})",
                                 host_options(7));
  PlanData data = PlanData::of(plan);
  std::vector<Operation>& operations = data.table.operations;
  operations[2].operands[5] = operations[3].operands[0] = operations[1].operands[0];
  check_has(error_of([&] { verify(data); }), "no event orders them");

  for (Task& task : data.table.tasks) task = {task.operation, task.worker, task.tile};
  data.table = derive_events(data.table);
  CHECK_NOTHROW(verify(data));
}

TEST_CASE("the verifier rejects a dropped wait on state") {
  const auto drop_wait = [](const std::string& layers) {
    PlanData data = PlanData::of(compile_text(R"({"version": 1, "outputs": ["y"],
      "inputs": {"x": {"shape": [8, 2048]}}, "state": {"s": {"shape": [8, 2048]}},
      "weights": {"w": {"shape": [64, 2048]}}, "layers": [)" +
                                                  layers + "]}",
                                              host_options(7)));
    CHECK_NOTHROW(verify(data));
    const Operation& last = data.table.operations.back();
    for (int t = last.first_task; t < last.first_task + last.tasks; ++t)
      data.table.tasks[t].wait = kNoEvent;
    return error_of([&] { verify(data); });
  };
  const std::string write = R"({"op": "store", "input": "x", "output": "s"})";
  const std::string read = R"({"op": "linear", "input": "s", "weight": "w", "output": "y"})";
  check_has(drop_wait(write + "," + read), "no event orders them");
  check_has(drop_wait(read + "," + write), "no event orders them");
}

TEST_CASE("the verifier rejects an early read of what an earlier task writes") {
  PlanData data = PlanData::of(compile_text(shared_cache_case().json, host_options(7)));
  CHECK_NOTHROW(verify(data));
  for (TaskVariant& variant : data.table.variants) {
    if (!variant.is<attention::Variant>()) continue;
    auto hasty = from_fields<attention::Variant>(variant.fields);
    hasty.waits = false;
    variant = TaskVariant(hasty);
  }
  check_has(error_of([&] { verify(data); }), "reads ahead of its event");
}

TEST_CASE("the verifier survives any number in any field") {
  const Plan plan = small_stack();
  std::mt19937 random(1);
  const std::array values{-1, 0, 1, 7, 8, 64, 1 << 24, INT32_MAX, INT32_MIN};
  int rejected = 0;
  for (int round = 0; round < 1000; ++round) {
    PlanData data = PlanData::of(plan);
    Table& table = data.table;
    Task& t = table.tasks[random() % table.tasks.size()];
    Operation& s = table.operations[t.operation];
    Packing& p = table.packings[random() % table.packings.size()];
    VariantFields& variant = table.variants[s.variant].fields;
    const std::array fields{&t.operation,
                            &t.worker,
                            &t.wait,
                            &t.first_signal,
                            &t.signals,
                            &t.tile.row,
                            &t.tile.rows,
                            &t.tile.column,
                            &t.tile.columns,
                            &t.tile.k,
                            &t.tile.depth,
                            &t.tile.slice,
                            &s.variant,
                            &s.rows_per_item,
                            &s.axis,
                            &table.loop_flag,
                            &s.first_task,
                            &s.tasks,
                            &s.operands[random() % s.operands.size()],
                            &s.scalars[random() % 3],
                            &p.weight,
                            &p.first,
                            &p.count,
                            &p.buffer,
                            &table.workers,
                            &variant[random() % variant.size()],
                            data.axes.data(),
                            &data.config.note_floats};
    *fields[random() % fields.size()] = values[random() % values.size()];
    rejected += error_of([&] { verify(data); }).starts_with("the plan fails") ? 1 : 0;
  }
  CHECK(rejected > 700);
}

}  // namespace mpk::test
