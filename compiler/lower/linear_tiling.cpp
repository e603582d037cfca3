#include "compiler/lower/linear_tiling.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "compiler/lower/cost.h"
#include "compiler/lower/formula.h"

namespace mpk {
namespace {

/// The most input lines in a stage: more would keep a stager warp from its next one.
constexpr int kStagerLines = 64;

/// The stages that the ring must hold. A tile that widens holds only one at a time, and with many
/// rows its math lasts until the next has landed.
int stages_in_ring(const linear::Variant& v, TaskSet set) {
  if (!v.widens()) return least_stages(set);
  return v.splits_k() ? kStreamingStages : least_stages(set) - 1;
}

/// Sets the stage's length, or returns false if even the shortest does not fit.
bool size_stage(linear::Variant& v, int depth, bool norm, const Machine& machine) {
  const Rung& rung = machine.rung;
  const int most_bytes = (rung.shared_bytes - kReservedBytes - machine.more_scratch) /
                         stages_in_ring(v, rung.task_set);
  // The stages of narrow weights come in larger steps, and the loader could not keep up with those
  // that fall far short.
  const int most_codes = rung.stage_weight_bytes + (v.widens() ? rung.stage_weight_bytes / 4 : 0);
  const int most_lines =
      kStagerLines * (v.widens() && v.batch_tile > 8 && !norm ? kStageShares : 1);
  const int fold = v.fold();
  v.stage_blocks = fold;
  if (v.stage_bytes() > most_bytes) return false;
  for (linear::Variant next = v;; v = next) {
    next.stage_blocks += fold;
    if (next.stage_blocks > linear::kMaxStageBlocks || next.stage_bytes() > most_bytes ||
        next.stage_blocks * v.weight_rows * v.format().code_bytes() > most_codes ||
        next.stage_blocks * v.format().sections() * v.batch_tile > most_lines) {
      break;
    }
  }
  // The last stage is padded to full length, so share the blocks out evenly. Warpgroups that widen
  // get as many stages each.
  const int stages = round_up(ceil_div(depth, v.stage_blocks), v.widens() && v.splits_k() ? 2 : 1);
  v.stage_blocks = round_up(ceil_div(depth, stages), fold);
  return true;
}

bool fits(const linear::Variant& v) {
  // Beside weights that are being widened, the registers hold no more sums of a fold, and no more
  // tiles' headers. A warp's tile that straddles two steps of a fold needs the most.
  const int most_sums = v.weight_rows % 16 == 0 ? 6 : 4;
  const bool spills = v.widens() && (v.mma_tiles() > 3 ||
                                     (v.fold() > 1 && v.mma_tiles() * v.mma_blocks() > most_sums));
  return v.fits_registers() && !spills && v.scratch_bytes() <= kLinearScratchBytes;
}

/// The time that a worker's math takes for a task of this many blocks.
double product_ns(const linear::Variant& v, int blocks, TaskSet set) {
  const linear::Format format = v.format();
  const int stages = blocks / v.stage_blocks;
  if (format.codes == kAbsent) {
    const double warpgroups = v.splits_k() ? 1 : 2;
    // Each warpgroup reads both operands of each of its MMAs from shared memory.
    const double lines = v.mma_tiles() * (linear::kMmaRows + 8.0 * v.mma_blocks());
    const bool is_exposed = set == TaskSet::ampere && !v.splits_k();
    return warpgroups * blocks / v.fold() * lines * linear::kLineBytes / cost::kSharedBytesPerNs +
           (is_exposed ? stages * v.batch_tile * cost::kStageRowNs : 0);
  }
  const double stage_ns =
      cost::kWidenedStageNs + v.steps() * v.mma_tiles() * format.sections() * 4 *
                                  (cost::kWidenNs + cost::kMmaNs * v.mma_blocks());
  if (!v.splits_k()) return 2 * stages * stage_ns;
  // A last stage has the SM to itself.
  const double sums_ns = v.takes_turns ? cost::kTurnSumNs * v.batch_tile * v.weight_rows : 0;
  return (stages + stages % 2 * cost::kLoneStageShare) * stage_ns + sums_ns;
}

/// Sets the tiling's `task_ns`, and returns the whole wave's time.
double estimate(LinearTiling& tiling, const LinearProblem& problem, const Machine& machine) {
  const linear::Variant& v = tiling.variant;
  double tasks = 0;
  double lines = 0;
  for (const int count : problem.lines) {
    tasks += ceil_div(count, v.weight_rows);
    lines += count;
  }
  const double row_tiles = ceil_div(problem.rows, v.batch_tile);
  const double rounds = std::ceil(tasks * row_tiles * tiling.slices / machine.workers);
  const int blocks = round_up(tiling.slice_blocks, v.stage_blocks);
  const double weight_bytes = 1.0 * blocks * v.weight_rows * v.format().line_bytes();
  const double input_bytes = 1.0 * blocks * std::min(v.batch_tile, problem.rows) *
                             v.format().sections() * linear::kLineBytes;

  // Tiles of rows share one read of the weights from memory.
  const double bandwidth = machine.rung.gigabytes_per_second;
  const double share = bandwidth / std::min(machine.workers, machine.rung.sms);
  const double stream_ns =
      std::max(weight_bytes / row_tiles / (share * cost::kBandwidthHeadroom),
               std::max(blocks * cost::kCopyNs,
                        v.widens() ? cost::kLoadStageNs * blocks / v.stage_blocks : 0));
  const double mma_ns = product_ns(v, blocks, machine.rung.task_set);
  const double math_ns =
      cost::kTaskNs + std::max(mma_ns, (weight_bytes + input_bytes) /
                                           std::max(cost::kStagedBytesPerNs, 1.5 * share));
  tiling.task_ns = std::max(stream_ns, math_ns);

  double total = std::max(rounds * tiling.task_ns,
                          lines * problem.blocks * v.format().line_bytes() / bandwidth) +
                 cost::kExposedShare * rounds * (math_ns + (v.widens() ? mma_ns : 0));
  if (v.widens()) total += cost::kFirstLineNs * v.section_offset(v.steps(), 0) / linear::kLineBytes;
  if (tasks * row_tiles + problem.eager_readers > machine.workers && problem.eager_readers > 0)
    total += cost::kLateReaderNs;
  if (tiling.slices > 1) {
    const double partial_bytes = 4 * lines * problem.rows * tiling.slices;
    total += cost::kHandOffNs + cost::kTaskNs +
             partial_bytes / (cost::kPartialBytesPerNs * machine.workers);
  }
  return total;
}

}  // namespace

LinearTiling choose_tiling(const LinearProblem& problem, const Machine& machine) {
  // A norm needs whole rows, and a gate whole sums.
  const int most_slices = problem.norm || problem.gated ? 1 : kMaxSlices;
  const int group = linear::kRowGroup * (problem.gated ? 2 : 1);
  const auto widest = static_cast<int>(std::bit_ceil(static_cast<u32>(std::min(
      problem.rows, problem.types.gathers ? linear::kMaxGatheredRows : linear::kMaxBatchTile))));
  LinearTiling best{};
  double best_ns = std::numeric_limits<double>::infinity();
  const auto try_slices = [&](const linear::Variant& v) {
    for (int slices = 1; slices <= most_slices; ++slices) {
      LinearTiling tiling{v, slices, ceil_div(problem.blocks, slices), 0};
      if (ceil_div(problem.blocks, tiling.slice_blocks) != slices) continue;
      if (!size_stage(tiling.variant, tiling.slice_blocks, problem.norm, machine)) continue;
      if (const double ns = estimate(tiling, problem, machine); ns < best_ns) {
        best = tiling;
        best_ns = ns;
      }
    }
  };
  const auto try_folds = [&](linear::Variant v) {
    if (fits(v)) try_slices(v);
    if (!v.widens() || !v.splits_k() || v.weight_rows % linear::kMmaRows == 0) return;
    for (v.widened_fold = 2; v.widened_fold <= 8 && fits(v); v.widened_fold *= 2) try_slices(v);
  };
  linear::Variant v = problem.types;
  for (v.batch_tile =
           lesser<int>(widest, std::bit_floor<u32>(kStagerLines / v.format().sections()));
       v.batch_tile <= widest; v.batch_tile *= 2) {
    const bool may_take_turns =
        v.batch_tile > 8 && v.batch_tile <= linear::kMaxTurnRows && v.widens();
    for (v.takes_turns = 0; v.takes_turns <= (may_take_turns ? 1 : 0); ++v.takes_turns) {
      for (v.weight_rows = group; v.weight_rows <= 4 * linear::kMmaRows; v.weight_rows += group)
        try_folds(v);
    }
  }
  return best;
}

}  // namespace mpk
