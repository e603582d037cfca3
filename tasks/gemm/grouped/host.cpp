#include "tasks/gemm/linear/host.h"

#include "tasks/formats/numbers.h"
#include "tasks/gemm/grouped/params.h"
#include "tasks/moe/route/host.h"

namespace mpk::grouped {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> scalars) {
  const linear::Variant& p = v.product;
  return within(v.form + i64{1}, kForms) && within(v.groups, dispatch::kMaxGroups) &&
         tile.row == 0 && tile.rows == v.rows && tile.column < tile.columns &&
         within(v.slice_blocks, v.blocks) && within(v.lines, 1 << 24) &&
         v.lines % (p.gated ? 16 : 8) == 0 && (v.form == kScheduled) == (p.gathers != 0) &&
         (v.form == kRouted ? v.choice().is_valid() && !p.wide : !v.shares_input) &&
         !p.packed_input && !p.packed_output && (!p.wide || v.slices() == 1) &&
         scalars[linear::kLastRow] == v.rows - 1 && (!p.polls || v.form == kRouted) &&
         linear::accepts(p, {.depth = v.blocks}, scalars) && within(v.slices(), 64) &&
         v.most_items() < kMaxItems && linear::covers_width(p, v.lines, scalars);
}

Footprint footprint(const Variant& v) { return linear::footprint(v.product); }

/// Those of one tile that covers all, with every matrix and every slice.
std::vector<Access> accesses(const Variant& v, const Tile& /*tile*/, std::span<const int> scalars) {
  using namespace linear;
  const int input_rows = v.shares_input ? 1 : ceil_div(v.rows, greater(v.product.gathers, 1));
  const Tile whole{0, input_rows, 0, v.lines, 0, v.blocks, v.slices() - 1};
  std::vector<Access> all = linear::accesses(v.product, whole, scalars);
  for (Access& access : all) {
    if (access.write || access.operand == kResidual) access.row_end = v.rows;
    if (access.operand == kBias) access.operand = kBiases;
    const bool stacked = access.operand == kWeights || access.operand == kBiases ||
                         (access.operand >= kLineScales && access.operand < kInputScales);
    if (stacked) access.row_end *= v.groups;
    if (access.write) access.byte_begin = 0;
    access.sparse = stacked || access.write;
  }
  if (v.product.bias) all.push_back(vector_access(kZeros, DType::f32, 0, v.lines, false));
  all.push_back(v.form == kScheduled
                    ? Access{kRows, false, 0, 1, 0, dispatch::schedule_bytes(v.groups, v.rows), 16}
                : v.form == kRouted ? vector_access(kRows, v.logits, 0, v.groups, false)
                                    : integers_access(kRows, 0, v.groups));
  all.back().polled = v.product.polls;
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const char* words = task.operands[linear::kRows].row(0);
  std::vector<int> chosen;
  if (v.form == kRouted) {
    std::vector<float> logits(v.groups);
    get_elements(v.logits, words, 0, logits);
    chosen = route::top_k<float>(logits, v.rows);
  }
  int next = task.tile.column;
  for (int index = 0; index < v.segments(); ++index) {
    const Segment segment = v.segment(
        index, task.tile.rows,
        [&](int word) { return v.form == kRouted ? chosen[word] : get_integer(words + 4 * word); },
        [](int value) { throw BadIndex{value}; });
    for (; next < v.items(segment); next += task.tile.columns) {
      Descriptor item = task;
      item.tile = v.item(segment, next);
      v.move_weights(item, greater(segment.group, 0));
      v.choose_bias(item, segment.group);
      v.prepare(item);
      linear::run_on_host(v.product, item);
    }
    next -= v.items(segment);
  }
}

int& polls(Variant& v) { return v.product.polls; }

}  // namespace

extern const TaskType kTaskType = task_type_of<Variant, accepts, footprint, accesses, run>(
                                      "grouped", "gemm/grouped", "a group's count or end of")
                                      .polling<Variant, polls>();

}  // namespace mpk::grouped
