#include "tasks/attention/mqa/params.h"
#include "tasks/common/dot.h"
#include "tasks/formats/numbers.h"
#include "tasks/task_type.h"

namespace mpk::mqa {
namespace {

bool exists(const Variant& v) {
  const auto is_scale = [](DType t) {
    return t == kAbsent || t == DType::f32 || t == DType::ue8m0;
  };
  return has_codes(v.query) && has_codes(v.key) && bits_of(v.query) == bits_of(v.key) &&
         is_scale(v.query_scales) && is_scale(v.key_scales) && is_float(v.weights) &&
         is_float(v.output) && has_heads(v.heads) && has_head_size(v.head_size) &&
         v.group_rows >= 1 && v.group_rows <= v.most_group_rows() &&
         (v.page_tokens == 0 || has_page(v.page_tokens)) &&
         (v.block_tokens == 0 || has_block(v.block_tokens));
}

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  if (!exists(v) || tile.rows > kTileGroups * v.group_rows || tile.row % v.group_rows != 0 ||
      tile.slice >= tile.depth || tile.depth > 1 << 16 || scalars[kColumns] < 1 ||
      scalars[kTokens] < 1) {
    return false;
  }
  if (v.block_tokens == 0 ? scalars[kColumns] != scalars[kTokens]
                          : scalars[kColumns] % v.block_tokens != 0) {
    return false;
  }
  if (v.page_tokens == 0) return scalars[kTokens] == scalars[kKeyRows];
  return scalars[kTokens] % v.page_tokens == 0 && scalars[kKeyRows] >= v.page_tokens &&
         scalars[kSequenceRows] > 0 && scalars[kSequenceRows] % v.group_rows == 0;
}

Footprint footprint(const Variant& v) {
  return {.stage_bytes = kQueryStageBytes,
          .scratch_bytes = v.group_rows * v.heads * 4,
          .shape = WorkerShape::narrow,
          .keeps_registers = true};
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const i64 end = i64{tile.row} + tile.rows;
  std::vector<Access> all{tile_access(kWeights, false, v.weights, tile, 0, v.heads, false),
                          tile_access(kEnds, false, DType::i32, tile, 0, 1, false),
                          tile_access(kOutput, true, v.output, tile, 0, scalars[kColumns], false)};
  all.back().sparse = true;
  const auto add_vectors = [&](int codes, int scales, DType type, i64 first, i64 last) {
    all.push_back({codes, false, first, last, 0, v.vector_bytes(), 16, codes == kKey});
    if (type == kAbsent) return;
    const int bytes = v.scale_bytes(type);
    all.push_back({scales, false, first, last, 0, bytes, bytes, codes == kKey});
  };
  add_vectors(kQuery, kQueryScales, v.query_scales, i64{tile.row} * v.heads, end * v.heads);
  add_vectors(kKey, kKeyScales, v.key_scales, 0, scalars[kKeyRows]);
  if (v.has_starts) all.push_back(tile_access(kStarts, false, DType::i32, tile, 0, 1, false));
  if (v.block_tokens != 0) {
    const i64 slots = scalars[kColumns] / v.block_tokens;
    all.push_back({kBlocks, false, tile.row * slots, end * slots, 0, 4, 4});
  }
  if (v.page_tokens != 0) {
    Access& pages = all.emplace_back(sequence_access(kPages, tile, scalars[kSequenceRows]));
    pages.row_begin *= scalars[kTokens] / v.page_tokens;
    pages.row_end *= scalars[kTokens] / v.page_tokens;
  }
  return all;
}

/// The operand after `codes` has its scales.
void read_vector(const Descriptor& task, int codes, DType type, DType scales, int row,
                 std::span<float> values) {
  get_elements(type, task.operands[codes].row(row), 0, values);
  if (scales == kAbsent) return;
  for (int i = 0; i < std::ssize(values); ++i) {
    values[i] *= get_element(scales, task.operands[codes + 1].row(row),
                             scales == DType::f32 ? 0 : i / kScaleGroup);
  }
}

/// The row of the keys for a logit, or -1.
int find_key(const Variant& v, const Descriptor& task, int row, int column) {
  const auto integer = [&](int operand, int at) {
    return get_integer(task.operands[operand].row(at));
  };
  const int room = task.scalars[kTokens];
  const int end = integer(kEnds, row);
  if (end > room) throw BadIndex{end};
  const int start = v.has_starts ? greater(integer(kStarts, row), 0) : 0;
  if (start >= end) return -1;
  int token = column;
  if (const int size = v.block_tokens; size != 0) {
    const int block = integer(kBlocks, row * (task.scalars[kColumns] / size) + column / size);
    if (block < 0) return -1;
    token = checked_index(block, ceil_div(room, size)) * size + column % size;
  }
  if (token < start || token >= end) return -1;
  const int size = v.page_tokens;
  if (size == 0) return token;
  const int page =
      integer(kPages, row / task.scalars[kSequenceRows] * (room / size) + token / size);
  return checked_index(page, task.scalars[kKeyRows] / size) * size + token % size;
}

/// No logit depends on how the tile is shared out, so the shares here are plain runs of columns.
void run(const Variant& v, const Descriptor& task) {
  const Tile& tile = task.tile;
  const int share = ceil_div(task.scalars[kColumns], tile.depth);
  const int end = lesser((tile.slice + 1) * share, task.scalars[kColumns]);
  const auto size = static_cast<size_t>(v.head_size);
  std::vector<float> queries(v.heads * size);
  std::vector<float> weights(v.heads);
  std::vector<float> key(size);
  for (int row = tile.row; row < tile.row + tile.rows; ++row) {
    get_elements(v.weights, task.operands[kWeights].row(row), 0, weights);
    for (int h = 0; h < v.heads; ++h) {
      read_vector(task, kQuery, v.query, v.query_scales, row * v.heads + h,
                  std::span(queries).subspan(h * size, size));
    }
    for (int column = tile.slice * share; column < end; ++column) {
      float logit = -INFINITY;
      if (const int found = find_key(v, task, row, column); found >= 0) {
        read_vector(task, kKey, v.key, v.key_scales, found, key);
        logit = 0;
        for (int h = 0; h < v.heads; ++h) {
          logit += weights[h] * std::fmax(dot(key, &queries[h * size]), 0.0F);
        }
      }
      set_element(v.output, task.operands[kOutput].row(row), column, logit);
    }
  }
}

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, run>(
    "mqa", "attention/mqa", "end, block or page");

}  // namespace mpk::mqa
