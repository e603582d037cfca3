// How a wide tile lies in the ring and in the math warps.
#pragma once

#include "tasks/gemm/wide/params.h"
#include "tasks/pipeline/pipeline.cuh"

namespace mpk::wide {

/// On WGMMA a warp has 16 lines and all rows. On mma.sync it has 32 lines and every other block of
/// eight rows, which loads less from shared memory.
template <Config C>
struct Split {
  static constexpr int kTiles = C.task_set == TaskSet::hopper ? 1 : 2;

  static MPK_DEVICE int first_line(Thread me, int tile) {
    return (me.warp % (kMathWarps / kTiles) * kTiles + tile) * 16;
  }
  static MPK_DEVICE int first_row(Thread me, int block) {
    return (block * kTiles + (kTiles == 1 ? 0 : me.warp / 4)) * 8;
  }
  static constexpr int blocks(int rows) { return rows / 8 / kTiles; }
};

/// A stage has 64 values of each row of inputs. Before those, the first stage of a block of K has
/// all of that block's weights. A short tile's stages are small, so that more fit in the ring.
template <linear::Variant V>
struct StageLayout {
  static MPK_DEVICE u32 input_offset(int section) {
    return section == 0 ? V.stage_weight_bytes() : 0;
  }
  static MPK_DEVICE u32 bytes(u32 rows, int section) {
    return input_offset(section) +
           lesser(round_up(rows, V.row_step()), V.batch_tile) * linear::kLineBytes;
  }
};

/// Element [tile][block][2 h + e] of lane l is line 8 h + l / 4 of that tile, times row
/// 2 (l % 4) + e of that block.
template <Config C, linear::Variant V>
using Sums = float[Split<C>::kTiles][Split<C>::blocks(V.batch_tile)][4];

}  // namespace mpk::wide
