#include "tasks/rowwise/formula/host.h"

#include "tasks/common/dot.h"
#include "tasks/gemm/dense/params.h"

namespace mpk::dense {
namespace {

Tile input_tile(const Variant& v, const Tile& tile) {
  return {tile.row, tile.rows, 0, v.geometry.depth};
}

bool exists(const Geometry& g) {
  constexpr int kMostHeldBlocks = 1 << 12;
  return is_float(g.weights) && within(g.depth, 1 << 24) && within(g.rows, kMaxRows) &&
         within(g.lines, kMaxLines) && g.lines % linear::kRowGroup == 0 &&
         within(g.held_blocks, lesser(g.blocks(), kMostHeldBlocks)) &&
         (g.held_blocks == g.blocks() || g.held_blocks % kMathWarps == 0);
}

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  const Geometry& g = v.geometry;
  const formula::Program& last = v.epilogue;
  return exists(g) && tile.rows <= g.rows && tile.column % linear::kRowGroup == 0 &&
         v.prologue.columns == g.depth && formula::accepts(v.prologue, input_tile(v, tile)) &&
         !v.prologue.reduced && (g.held_blocks == g.blocks() || !v.prologue.reduces()) &&
         formula::accepts(last, tile, true) && last.lanes == kMaxLines && last.chunks == 1 &&
         last.vector == 1 && formula::accepts(v.target, last, tile);
}

Footprint footprint(const Variant& v) {
  return {.stage_bytes = v.geometry.stage_bytes(),
          .scratch_bytes = v.geometry.scratch_bytes(),
          .shape = WorkerShape::narrow};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  const i64 end = round_up(i64{tile.column} + tile.columns, linear::kRowGroup);
  std::vector<Access> all{{kWeights, false, 0, v.geometry.blocks(),
                           i64{tile.column} * linear::kLineBytes, end * linear::kLineBytes, 16}};
  formula::add_reads(v.prologue, input_tile(v, tile), all);
  formula::add_reads(v.epilogue, tile, all);
  formula::add_writes(v.target, v.epilogue, tile, all);
  return all;
}

void unpack_line(const Geometry& g, const Operand& weights, int line, std::span<float> to) {
  const int count = 16 / size_of(g.weights);
  for (int k = 0; k < std::ssize(to); k += count) {
    const char* chunk = linear::packed_chunk(weights, line, k / count);
    if (g.weights == DType::f32) {
      std::memcpy(&to[k], chunk, 16);
    } else {
      get_elements(g.weights, chunk, 0, to.subspan(k, count));
    }
  }
}

void run(const Variant& v, const Descriptor& task) {
  const Geometry& g = v.geometry;
  const Tile& tile = task.tile;
  const i64 length = i64{g.blocks()} * g.block_k();
  std::vector<float> inputs(tile.rows * length);
  formula::TaskRows prologue(v.prologue, {task}, 0, g.depth);
  for (int r = 0; r < tile.rows; ++r)
    std::ranges::copy(prologue.evaluate(tile.row + r), &inputs[r * length]);
  std::vector<float> weights(length);
  std::vector<float> sums(size_t{1} * tile.rows * tile.columns);
  for (int c = 0; c < tile.columns; ++c) {
    unpack_line(g, task.operands[kWeights], tile.column + c, weights);
    for (int r = 0; r < tile.rows; ++r)
      sums[r * tile.columns + c] = dot(weights, &inputs[r * length]);
  }
  formula::run_tile(v.target, v.epilogue, task, sums);
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, footprint, accesses, run>("dense", "gemm/dense");

}  // namespace mpk::dense
