#include <algorithm>
#include <typeindex>

#include "compiler/lower/convert.h"
#include "compiler/ops/op.h"
#include "compiler/passes/passes.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

std::vector<bool> find_needed(const Lowering& lowering, const std::vector<ValueId>& outputs) {
  std::vector<bool> needed(lowering.values().size());
  for (const ValueId output : outputs) needed[output] = true;
  for (size_t i = lowering.works().size(); i-- > 0;) {
    const Work& work = *lowering.works()[i];
    const auto is_needed = [&](ValueId result) { return needed[result]; };
    if (!work.updates.empty() || std::ranges::any_of(work.extra_results, is_needed))
      needed[work.result] = true;
    if (!needed[work.result]) continue;
    for (const ValueId read : work.all_reads(lowering.values())) needed[read] = true;
  }
  return needed;
}

}  // namespace

Fused fuse(const Graph& graph, const Machine& machine) {
  Lowering lowering(graph, machine);
  for (const Layer& layer : graph.layers) layer.op->lower(layer, lowering);

  Fused fused{.outputs = graph.outputs};
  for (ValueId& output : fused.outputs) {
    const Value& value = graph.values[output];
    if (value.kind == Value::computed) continue;
    output = convert(lowering, output, value.dtype, "the copy to output " + quote(value.name));
  }
  fused.values = lowering.values();

  const std::vector<bool> needed = find_needed(lowering, fused.outputs);
  std::vector<int> wave_of(fused.values.size(), -1);
  std::map<std::pair<std::type_index, std::vector<int>>, int> open_waves;
  for (const auto& pointer : lowering.works()) {
    const Work& work = *pointer;
    if (!needed[work.result]) continue;
    int wave = static_cast<int>(fused.waves.size());
    if (const std::vector<int> key = work.merge_key(); !key.empty()) {
      int& open = open_waves.try_emplace({typeid(work), key}, wave).first->second;
      const auto is_ready = [&](ValueId read) { return wave_of[read] < open; };
      wave = open = std::ranges::all_of(work.all_reads(fused.values), is_ready) ? open : wave;
    }
    if (wave == std::ssize(fused.waves)) fused.waves.emplace_back();
    fused.waves[wave].push_back(pointer);
    wave_of[work.result] = wave;
    for (const ValueId result : work.extra_results) wave_of[result] = wave;
    for (const ValueId state : work.updates) wave_of[state] = wave;
  }
  return fused;
}

}  // namespace mpk
