#include "compiler/model/slice.h"

#include <algorithm>
#include <set>

#include "compiler/graph/graph.h"
#include "runtime/io/json.h"
#include "tasks/attention/paged/params.h"
#include "tasks/sampling/advance/params.h"

namespace mpk {
namespace {

using attention::kPageTokens;

/// A model also gets tables for these batches, so that few sequences do not pay for a wide tile.
constexpr std::array kSmallBatches{1, 8};
/// A short chunk is one tile of rows, and reads each weight once. A long one has enough tiles to
/// keep them square, which halves the traffic to L2, and a quarter of the hand-offs.
constexpr int kShortChunk = 128;
constexpr int kLongChunk = 512;

Json vector_of(const char* size, const char* type = "i32") {
  return {{"shape", Json::array({size})}, {"dtype", type}};
}

void append_sampler(Json& graph, const char* positions, const char* output) {
  Json layer{
      {"op", "sample"}, {"input", port::kLogits}, {"positions", positions}, {"output", output}};
  for (const auto& [name, type] : {std::pair{port::kTemperature, "f32"},
                                   {port::kTopK, "i32"},
                                   {port::kTopP, "f32"},
                                   {port::kSeed, "i32"}}) {
    graph["inputs"][name] = vector_of("sequences", type);
    layer[name] = name;
  }
  graph["layers"].push_back(layer);
  graph["outputs"] = Json::array({port::kLogits, port::kNext});
}

/// The tokens and positions become state, which each step advances.
ModelSlice decode_slice(Json graph, int rows) {
  graph["dims"].update({{"batch", rows}, {"sequences", rows}});
  for (const char* name : {port::kTokens, port::kPositions}) {
    graph["state"][name] = graph["inputs"][name];
    graph["inputs"].erase(name);
  }
  append_sampler(graph, port::kPositions, "chosen");
  graph["inputs"][port::kLastPositions] = vector_of("sequences");
  graph["inputs"][port::kStopTokens] = {{"shape", {"sequences", advance::kMaxStopTokens}},
                                        {"dtype", "i32"}};
  Json& layer = graph["layers"].emplace_back(
      Json{{"op", "advance"}, {"input", "chosen"}, {"output", port::kNext}});
  for (const char* name :
       {port::kTokens, port::kPositions, port::kLastPositions, port::kStopTokens, port::kGoesOn})
    layer[name] = name;
  graph["outputs"].push_back(port::kGoesOn);
  graph["while"] = port::kGoesOn;
  return {TableRole::decode, rows, to_text(graph)};
}

/// From here on each row is computed alone, so only the rows that choose a token need be.
struct Head {
  int entry = 0;                 ///< Among the graph's "layers".
  std::set<std::string> inputs;  ///< The earlier results that it reads.
};

Head find_head(const Graph& graph) {
  Head head;
  for (const Layer& layer : graph.layers) {
    const auto is_given = [&](ValueId id) {
      return graph.values[id].kind == Value::input || graph.values[id].kind == Value::state;
    };
    if (std::ranges::any_of(layer.operands(), is_given)) head.entry = layer.entry + 1;
  }
  std::set<ValueId> earlier;
  const auto cross = [&](ValueId id) {
    if (earlier.contains(id)) head.inputs.insert(graph.values[id].name);
  };
  for (const Layer& layer : graph.layers) {
    if (layer.entry < head.entry) {
      for (const ValueId id : layer.writes()) earlier.insert(id);
    } else {
      std::ranges::for_each(layer.operands(), cross);
    }
  }
  std::ranges::for_each(graph.outputs, cross);
  return head;
}

/// The rows become ragged, and the head runs on a second axis, of the tokens to choose.
ModelSlice mixed_slice(Json graph, const Head& head, int rows) {
  graph["dims"].update({{"batch", rows}, {"samples", graph["dims"]["sequences"]}});
  graph["axes"] = Json::array({"samples"});
  graph["inputs"][port::kPositions]["row_starts"] = port::kRowStarts;
  graph["inputs"][port::kRowStarts] = vector_of("sequences");
  graph["inputs"][port::kSampleRows] = vector_of("samples");
  graph["inputs"][port::kSamplePositions] = vector_of("sequences");
  Json& layers = graph["layers"];
  for (const std::string& name : head.inputs) {
    layers.insert(
        layers.begin() + head.entry,
        Json{{"op", "take_rows"}, {"input", name}, {"rows", port::kSampleRows}, {"output", name}});
  }
  append_sampler(graph, port::kSamplePositions, port::kNext);
  return {TableRole::mixed, rows, to_text(graph)};
}

}  // namespace

SlicedModel slice_model(std::string_view text) {
  const Graph graph = read_graph(text, {});
  const auto dim = [&](const char* name) { return static_cast<int>(graph.dims.at(name)); };
  const ModelLimits limits{graph.batch(), dim("context"), ceil_div(dim("cache"), kPageTokens),
                           static_cast<int>(columns_of(graph.values[graph.outputs.front()]))};
  const Json json = parse_json(text);
  SlicedModel model{limits, {decode_slice(json, limits.batch)}};
  for (const int batch : kSmallBatches) {
    if (batch < limits.batch) model.slices.push_back(decode_slice(json, batch));
  }
  const Head head = find_head(graph);
  const auto room = static_cast<int>(
      kPageTokens *
      lesser(i64{limits.batch} * ceil_div(limits.context, kPageTokens), i64{limits.pool_pages}));
  model.slices.push_back(mixed_slice(json, head, std::min(kShortChunk, room)));
  if (kLongChunk <= room) model.slices.push_back(mixed_slice(json, head, kLongChunk));
  return model;
}

}  // namespace mpk
