#include "compiler/model/slice.h"

#include <algorithm>
#include <set>

#include "compiler/graph/graph.h"
#include "runtime/io/json.h"
#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

using attention::kPageTokens;

/// A model also gets tables for these batches, so that few sequences do not pay for a wide tile.
constexpr std::array kSmallBatches{1, 8};
/// A short chunk is one tile of rows, and reads each weight once.
constexpr int kShortChunk = 128;
constexpr int kLongNarrowChunk = 512;

/// Replaces the graph's inputs and outputs with the table's ports.
void declare_ports(Json& graph, TableRole role, int rows, const ModelLimits& limits) {
  const Ports ports = ports_of(role, rows, limits);
  const auto declaration = [&](const TensorInfo& tensor) {
    Json shape = tensor.shape;
    if (tensor.name == port::kTokens || tensor.name == port::kLogits) shape[0] = "batch";
    if (tensor.name == port::kSampleRows) shape[0] = "samples";
    return Json{{"shape", shape}, {"dtype", to_string(tensor.dtype)}};
  };
  graph["dims"]["batch"] = rows;
  graph["inputs"] = Json::object();
  graph["outputs"] = Json::array();
  for (const TensorInfo& input : ports.inputs) graph["inputs"][input.name] = declaration(input);
  for (const TensorInfo& state : ports.states) graph["state"][state.name] = declaration(state);
  for (const TensorInfo& output : ports.outputs) graph["outputs"].push_back(output.name);
}

/// Gives each of these fields the port of its name.
void append_layer(Json& graph, Json layer, std::initializer_list<const char*> ports) {
  for (const char* name : ports) layer[name] = name;
  graph["layers"].push_back(std::move(layer));
}

void append_sampler(Json& graph, const char* positions, const char* output) {
  using namespace port;
  Json sample{{"op", "sample"}, {"input", kLogits}, {"positions", positions}, {"output", output}};
  if (graph["inputs"].contains(kMask)) sample[kMask] = kMask;
  append_layer(graph, sample,
               {kTemperature, kTopK, kTopP, kMinP, kSeed, kPenalties, kSlots, kMarks});
  append_layer(graph,
               {{"op", "logprobs"},
                {"input", kLogits},
                {"tokens", output},
                {"top", kTopCounts},
                {"ids", kTopIds},
                {"output", kLogprobs}},
               {kTargets});
}

/// The tokens and positions are state, which each step advances.
ModelSlice decode_slice(Json graph, int rows, const ModelLimits& limits) {
  using namespace port;
  declare_ports(graph, TableRole::decode, rows, limits);
  graph["dims"]["sequences"] = rows;
  append_sampler(graph, kPositions, "chosen");
  append_layer(graph, {{"op", "advance"}, {"input", "chosen"}, {"output", kNext}},
               {kTokens, kPositions, kLastPositions, kStopTokens, kGoesOn});
  graph["while"] = kGoesOn;
  return {TableRole::decode, rows, to_text(graph)};
}

ModelSlice sampler_slice(const ModelLimits& limits) {
  Json graph{{"version", 1}, {"name", "sampler"}};
  declare_ports(graph, TableRole::sampler, limits.samples(), limits);
  append_sampler(graph, port::kSamplePositions, port::kNext);
  return {TableRole::sampler, limits.samples(), to_text(graph)};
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
ModelSlice mixed_slice(Json graph, const Head& head, int rows, const ModelLimits& limits) {
  declare_ports(graph, TableRole::mixed, rows, limits);
  graph["dims"]["samples"] = limits.samples();
  graph["axes"] = Json::array({"samples"});
  graph["inputs"][port::kPositions]["row_starts"] = port::kRowStarts;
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
  SlicedModel model{limits, {decode_slice(json, limits.batch, limits)}};
  for (const int batch : kSmallBatches) {
    if (batch < limits.batch) model.slices.push_back(decode_slice(json, batch, limits));
  }
  const Head head = find_head(graph);
  const auto room = static_cast<int>(
      kPageTokens *
      lesser(i64{limits.batch} * ceil_div(limits.context, kPageTokens), i64{limits.pool_pages}));
  model.slices.push_back(mixed_slice(json, head, std::min(kShortChunk, room), limits));
  if (room > kShortChunk) {
    model.slices.push_back(mixed_slice(json, head, std::min(kLongChunk, room), limits));
    if (room > kLongNarrowChunk)
      model.slices.back().narrow_graph = mixed_slice(json, head, kLongNarrowChunk, limits).graph;
  }
  model.slices.push_back(sampler_slice(limits));
  return model;
}

}  // namespace mpk
