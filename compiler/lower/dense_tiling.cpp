#include "compiler/lower/dense_tiling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/lower/cost.h"
#include "compiler/lower/linear_tiling.h"

namespace mpk {
namespace {

/// The scratch that a task's inputs may take. A rung with little shared memory keeps its ring.
int input_bytes_for(const Rung& rung) {
  return 4 * kLongestHeldRow * (rung.shared_bytes < 160 * 1024 ? 1 : 3);
}

/// Of one stage. An SM has four schedulers, and reads a line of shared memory in a cycle.
double stage_ns(const dense::Geometry& g) {
  const int words = g.block_k() / 32;
  const int issued = kMathWarps / 4 * g.lines * words * (g.rows + (is_half(g.weights) ? 1 : 0));
  const int read = kMathWarps * (g.lines + 4 * words * g.rows);
  return cost::kBarrierNs + greater(issued, read) * cost::kCycleNs;
}

/// Sets the tiling's columns and times, and returns the whole wave's time.
double estimate(DenseTiling& tiling, const DenseProblem& problem, const Machine& machine) {
  const dense::Geometry& g = tiling.geometry;
  const i64 row_tiles = ceil_div(problem.rows, g.rows);
  const auto tasks_of = [&](int columns) {
    i64 tasks = 0;
    for (const int width : problem.widths) tasks += row_tiles * ceil_div(width, columns);
    return tasks;
  };
  // A task takes as many passes as give each worker one task, since they share its prologue.
  const int most = ceil_div(std::ranges::max(problem.widths), g.lines);
  int passes = static_cast<int>(lesser(ceil_div(tasks_of(g.lines), machine.workers), most));
  while (passes < most && tasks_of(passes * g.lines) > machine.workers) passes += 1 + passes / 16;
  passes = lesser(passes, most);
  tiling.columns = passes * g.lines;
  const auto tasks = static_cast<double>(tasks_of(tiling.columns));
  const double rounds = std::ceil(tasks / machine.workers);

  const int holds = ceil_div(g.blocks(), g.held_blocks);
  const double prologue_ns =
      4.0 * g.rows * g.depth / cost::kL2BytesPerNs + (holds > 1 ? holds * cost::kTaskNs : 0);
  const double sum_ns = 2 * cost::kBarrierNs + 2 * g.rows * g.lines * cost::kCycleNs;
  const double math_ns = cost::kTaskNs + (holds > 1 ? passes : 1) * prologue_ns +
                         passes * (g.stages() * stage_ns(g) + sum_ns);
  // Tiles of rows share one read of the weights from memory.
  const double share = cost::kBandwidthHeadroom * machine.rung.gigabytes_per_second /
                       std::min(machine.workers, machine.rung.sms);
  const double rate = std::min(share * static_cast<double>(row_tiles), cost::kL2BytesPerNs);
  const double stream_ns = static_cast<double>(passes) * g.blocks() *
                           std::max(g.lines * linear::kLineBytes / rate, cost::kCopyNs);
  tiling.math_ns = rounds * math_ns;
  // The first weights arrive during the hand-off.
  tiling.task_ns = std::max(math_ns, stream_ns - cost::kHandOffNs / rounds);
  return rounds * tiling.task_ns + cost::kExposedShare * tiling.math_ns;
}

}  // namespace

int more_scratch_for(const Rung& rung) {
  const int partials = 4 * (formula::kScratchFloats + kMathWarps * kMathThreads);
  return input_bytes_for(rung) + partials - kLinearScratchBytes;
}

DenseTiling choose_dense_tiling(const DenseProblem& problem, const Machine& machine) {
  const Rung& rung = machine.rung;
  const int most_stage_bytes =
      (rung.shared_bytes - kReservedBytes - more_scratch_for(rung)) / least_stages(rung.task_set);
  DenseTiling best;
  double best_ns = std::numeric_limits<double>::infinity();
  dense::Geometry g{.weights = problem.weights, .depth = problem.depth};
  for (g.rows = 1; g.rows <= lesser(problem.rows, dense::kMaxRows); ++g.rows) {
    const int room = input_bytes_for(rung) / (4 * g.rows * g.block_k());
    g.held_blocks = room >= g.blocks() ? g.blocks() : room / kMathWarps * kMathWarps;
    if (problem.holds_rows && g.held_blocks < g.blocks()) break;
    for (g.lines = 8; g.lines <= dense::kMaxLines && g.stage_bytes() <= most_stage_bytes;
         g.lines += 8) {
      DenseTiling tiling{g};
      if (const double ns = estimate(tiling, problem, machine); ns < best_ns) {
        best = tiling;
        best_ns = ns;
      }
    }
  }
  return best;
}

}  // namespace mpk
