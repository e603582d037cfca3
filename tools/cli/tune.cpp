#include "tools/cli/tune.h"

#include <fmt/core.h>

#include "compiler/recompile.h"
#include "tools/cli/bench_graph.h"

namespace mpk::cli {
namespace {

/// A smaller gain is within the spread of the timing.
constexpr double kLeastGain = 0.005;

struct Knob {
  int Rung::* value;
  int step;
};

constexpr std::array kKnobs{Knob{&Rung::bytes_in_flight, 16 * 1024},
                            Knob{&Rung::stage_weight_bytes, 8 * 1024}, Knob{&Rung::easing, 3}};

struct Trial {
  Trial(const Plan& compiled, const Rung& values) : plan(compiled), rung(values) {
    const DataSource data = random_data(0);
    Harness harness(plan, {.device = Device::gpu});
    harness.load(data);
    harness.run(plan.batch());
    microseconds = benchmark(plan, harness, data).median_us;
    fmt::print(stderr, "batch {}, {} KiB in flight, stages of {} KiB, easing {}: {:.1f} us\n",
               plan.batch(), PlanData::of(plan).config.bytes_in_flight / 1024,
               rung.stage_weight_bytes / 1024, PlanData::of(plan).config.easing, microseconds);
  }

  Plan plan;
  Rung rung;
  double microseconds;
};

/// Moves one value a step at a time while that helps. Returns whether it moved.
bool climb(Trial& best, int Rung::* value, int step) {
  for (bool moved = false;; moved = true) {
    Rung rung = best.rung;
    rung.*value += step;
    if (rung.*value <= 0 || rung.*value > rung.shared_bytes) return moved;
    const Trial trial(PlanData::wrap(recompile(PlanData::of(best.plan), rung)), rung);
    if (trial.microseconds > best.microseconds * (1 - kLeastGain)) return moved;
    best = trial;
  }
}

}  // namespace

Plan tune(const Plan& plan) {
  Trial best(plan, find_rung(PlanData::of(plan).cc));
  for (const Knob knob : kKnobs) {
    if (!climb(best, knob.value, knob.step)) climb(best, knob.value, -knob.step);
  }
  PlanData tuned = PlanData::of(best.plan);
  tuned.settings = PlanData::of(plan).settings;
  tuned.companions = PlanData::of(plan).companions;
  for (Plan& companion : tuned.companions) companion = tune(companion);
  return PlanData::wrap(std::move(tuned));
}

}  // namespace mpk::cli
