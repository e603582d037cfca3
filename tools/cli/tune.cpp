#include "tools/cli/tune.h"

#include <fmt/core.h>

#include "compiler/recipe.h"
#include "tasks/formats/numbers.h"
#include "tools/cli/bench_graph.h"

namespace mpk::cli {
namespace {

/// A smaller gain is within the spread of the timing.
constexpr double kLeastGain = 0.005;

struct Knob {
  int Rung::* value;
  int step, least, most;
};

constexpr int KiB = 1024;
constexpr std::array kKnobs{Knob{&Rung::bytes_in_flight, 16 * KiB, 16 * KiB, 192 * KiB},
                            Knob{&Rung::stage_weight_bytes, 8 * KiB, 8 * KiB, 48 * KiB},
                            Knob{&Rung::easing, 5, 0, 30}};

/// Random, but that the positions are the last ones that fit, and sampling is greedy.
HostTensor trial_data(const Value& value) {
  const bool is_positions = value.name == "positions" && value.dtype == DType::i32 && value.bound;
  if (!is_positions && value.name != "temperature") return random_data(0)(value);
  const auto data = std::make_shared<char[]>(value.bytes());
  for (i64 i = 0; is_positions && i < rows_of(value); ++i)
    set_integer(&data[4 * i], static_cast<int>(*value.bound - 1));
  return {value, data};
}

Plan with_rung(const Plan& plan, const Rung& rung) {
  Recipe recipe = recipe_of(PlanData::of(plan));
  recipe.target.rung = rung;
  return compile(recipe);
}

struct Trial {
  Trial(const Plan& compiled, const Rung& values) : plan(compiled), rung(values) {
    Harness harness(plan, {.device = Device::gpu});
    harness.load(trial_data);
    harness.run(plan.batch());
    microseconds = benchmark(plan, harness, trial_data).median_us;
    fmt::print(stderr, "batch {}, {} KiB in flight, stages of {} KiB, easing {}: {:.1f} us\n",
               plan.batch(), PlanData::of(plan).config.bytes_in_flight / KiB,
               rung.stage_weight_bytes / KiB, PlanData::of(plan).config.easing, microseconds);
  }

  Plan plan;
  Rung rung;
  double microseconds;
};

/// Moves one value a step at a time, up (1) or down (-1), while that helps. Returns whether it did.
bool climb(Trial& best, const Knob& knob, int direction) {
  bool helped = false;
  for (Rung rung = best.rung;;) {
    const int value = rung.*knob.value += direction * knob.step;
    if (value < knob.least || value > knob.most) return helped;
    const Plan plan = with_rung(best.plan, rung);
    if (PlanData::of(plan).cubin == PlanData::of(best.plan).cubin) continue;
    const Trial trial(plan, rung);
    if (trial.microseconds > best.microseconds * (1 - kLeastGain)) return helped;
    best = trial;
    helped = true;
  }
}

Rung best_rung(const Plan& plan) {
  Trial best(plan, find_rung(PlanData::of(plan).cc));
  for (const Knob knob : kKnobs) {
    if (!climb(best, knob, 1)) climb(best, knob, -1);
  }
  return best.rung;
}

}  // namespace

Plan tune(const Plan& plan) {
  const Model* model = Model::find(plan);
  return change_tables(plan, [&](const Plan& table) {
    const PlanData& data = PlanData::of(table);
    if (model == nullptr || !data.config.loops) return with_rung(table, best_rung(table));
    // Timed runs would end a decode table's sequences, so the model's own graph stands in for it.
    Recipe step = recipe_of(data);
    step.source = model->graph;
    return with_rung(table, best_rung(compile(step)));
  });
}

}  // namespace mpk::cli
