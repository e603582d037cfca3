#include "tasks/moe/route/host.h"

#include <bit>

#include "tasks/formats/numbers.h"
#include "tasks/task_type.h"

namespace mpk::route {
namespace {

bool accepts(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  return v.choice.is_valid() && is_float_or_absent(v.expert_scales) &&
         tile.row % v.choice.top_k == 0 && tile.rows % v.choice.top_k == 0;
}

std::vector<Access> accesses(const Variant& v, const Tile& tile, std::span<const int> /*scalars*/) {
  const Choice& choice = v.choice;
  const Tile tokens{tile.row / choice.top_k, tile.rows / choice.top_k};
  std::vector all{tile_access(kLogits, false, choice.logits, tokens, 0, choice.experts, false),
                  tile_access(kIds, true, DType::i32, tile, 0, 1, false),
                  tile_access(kWeights, true, DType::f32, tokens, 0, choice.top_k, false)};
  if (v.expert_scales != kAbsent)
    all.push_back(vector_access(kExpertScales, v.expert_scales, 0, choice.experts, false));
  return all;
}

void run(const Variant& v, const Descriptor& task) {
  const int count = v.choice.top_k;
  const float scale = v.scaled ? std::bit_cast<float>(task.scalars[kScale]) : 1;
  std::vector<float> logits(v.choice.experts);
  for (int token = task.tile.row / count; token < (task.tile.row + task.tile.rows) / count;
       ++token) {
    get_elements(v.choice.logits, task.operands[kLogits].row(token), 0, logits);
    const std::vector<int> ids = top_k<float>(logits, count);
    const auto share = [&](int id) { return std::exp((logits[id] - logits[ids[0]]) * scale); };
    float total = 0;
    for (int id = 0; id < v.choice.experts; ++id) {
      total += share(id) * (!v.normalises || std::ranges::count(ids, id) > 0 ? 1.0F : 0.0F);
    }
    for (int j = 0; j < count; ++j) {
      set_integer(task.operands[kIds].row(token * count + j), ids[j]);
      float weight = share(ids[j]) / total;
      if (v.expert_scales != kAbsent)
        weight *= get_element(v.expert_scales, task.operands[kExpertScales].row(0), ids[j]);
      set_element(DType::f32, task.operands[kWeights].row(token), j, weight);
    }
  }
}

}  // namespace

extern const TaskType kTaskType =
    task_type_of<Variant, accepts, kNoFootprint, accesses, run>("route", "moe/route");

}  // namespace mpk::route
