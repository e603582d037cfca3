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

constexpr const char* kLookedUp = "looked_up";

/// Replaces the graph's inputs and outputs with the table's ports.
void declare_ports(Json& graph, TableRole role, int rows, const ModelLimits& limits) {
  const Ports ports = ports_of(role, rows, limits);
  const auto declaration = [&](const TensorInfo& tensor) {
    Json shape = tensor.shape;
    if (tensor.name == port::kTokens || tensor.name == port::kLogits) shape[0] = "batch";
    if (tensor.name == port::kSampleRows) shape[0] = "samples";
    return Json{{"shape", shape}, {"dtype", to_string(tensor.dtype)}};
  };
  graph["dims"].update({{"batch", rows}, {"cache", limits.all_pages() * kPageTokens}});
  if (limits.window > 0)
    graph["dims"]["window_cache"] = (limits.window_pages + limits.drafting_batch()) * kPageTokens;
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

void append_sampler(Json& graph, const char* positions, const char* output,
                    const char* drafts = nullptr) {
  using namespace port;
  Json sample{{"op", "sample"}, {"input", kLogits}, {"positions", positions}, {"output", output}};
  if (graph["inputs"].contains(kMask)) sample[kMask] = kMask;
  if (drafts != nullptr) sample["drafts"] = drafts;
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

Json lookup_layer(int drafts, const char* output) {
  using namespace port;
  return {{"op", "lookup"},      {"input", kTokens}, {"positions", kPositions},
          {"history", kHistory}, {"drafts", drafts}, {"output", output}};
}

/// Ends a step of a loop, whose tokens and positions are state. `layer` has any further fields.
void append_advance(Json& graph, Json layer) {
  using namespace port;
  layer.update({{"op", "advance"}, {"input", "chosen"}, {"output", kNext}});
  if (graph["inputs"].contains(kLeastHits))
    layer.update({{"drafts", kLookedUp}, {kHistory, kHistory}, {kLeastHits, kLeastHits}});
  append_layer(graph, layer, {kTokens, kPositions, kLastPositions, kStopTokens, kGoesOn});
  graph["while"] = kGoesOn;
}

ModelSlice decode_slice(Json graph, int rows, const ModelLimits& limits) {
  declare_ports(graph, TableRole::decode, rows, limits);
  graph["dims"]["sequences"] = rows;
  // It runs while the other workers wait for the first layer.
  if (limits.watches(rows))
    graph["layers"].insert(graph["layers"].begin() + 1, lookup_layer(1, kLookedUp));
  append_sampler(graph, port::kPositions, "chosen");
  append_advance(graph, Json::object());
  return {TableRole::decode, rows, to_text(graph)};
}

/// Has the layers read another value wherever they read the tokens.
void replace_tokens(Json& layers, const char* name) {
  for (Json& layer : layers) {
    if (layer.contains("layers")) replace_tokens(layer["layers"], name);
    for (const auto& [key, value] : layer.items()) {
      if (value == port::kTokens) value = name;
    }
  }
}

/// The model runs on each sequence's latest token and its drafts.
ModelSlice verify_slice(Json graph, int sequences, const ModelLimits& limits,
                        const std::optional<Drafter>& drafter) {
  using namespace port;
  declare_ports(graph, TableRole::verify, sequences, limits);
  graph["dims"]["sequences"] = sequences;
  Json& layers = graph["layers"];
  replace_tokens(layers, kDrafted);
  // One more draft tells whether the match goes on after a round that was all right.
  const Json propose = drafter ? drafter->propose
                               : Json::array({lookup_layer(limits.drafts, kDrafted),
                                              lookup_layer(limits.drafts + 1, kLookedUp)});
  layers.insert(layers.begin(), propose.begin(), propose.end());
  append_sampler(graph, kPositions, "chosen", kDrafted);
  append_advance(graph, {{"drafts", kDrafted}, {kSlots, kSlots}, {kMarks, kMarks}});
  if (drafter) {
    for (const std::string& name : draft_logits(read_graph(to_text(graph), {})))
      graph["outputs"].push_back(name);
  }
  return {TableRole::verify, sequences, to_text(graph)};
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

bool is_recurrent(const Graph& graph) {
  return std::ranges::any_of(graph.inputs, [&](ValueId id) {
    return graph.values[id].name == port::kStateSlots && graph.values[id].is_read;
  });
}

}  // namespace

SlicedModel slice_model(const ImportedModel& imported) {
  const std::string& text = imported.graph;
  const Graph graph = read_graph(text, {});
  const std::optional<Drafter>& drafter = imported.drafter;
  const int lookup_drafts = imported.looks_up ? kLookupDrafts : 0;
  const auto dim = [&](const char* name) { return static_cast<int>(graph.dims.at(name)); };
  const int window = window_of(graph);
  ModelLimits limits{graph.batch(),
                     dim("context"),
                     ceil_div(dim("cache"), kPageTokens),
                     static_cast<int>(columns_of(graph.values[graph.outputs.front()])),
                     drafter ? drafter->drafts : lookup_drafts,
                     imported.looks_up,
                     is_recurrent(graph) ? dim("slots") : 0,
                     drafter && drafter->is_mtp,
                     window,
                     window > 0 ? ceil_div(dim("window_cache"), kPageTokens) : 0};
  // The largest cache that a tensor can hold gives up the pages that drafts run over into.
  const int most_pages = static_cast<int>(kMaxSize / kPageTokens) - limits.drafting_batch();
  limits.pool_pages = std::min(limits.pool_pages, most_pages);
  limits.window_pages = std::min(limits.window_pages, most_pages);
  Json json = parse_json(text);
  Head head = find_head(graph);
  if (drafter) {
    drafter->absorb_in(json, head.entry);
    head.entry += static_cast<int>(drafter->absorb.size());
  }
  SlicedModel model{limits, {decode_slice(json, limits.batch, limits)}};
  for (const int batch : kSmallBatches) {
    if (batch < limits.batch) model.slices.push_back(decode_slice(json, batch, limits));
  }
  if (limits.drafts > 0) {
    for (const int sequences : std::set{1, limits.drafting_batch()})
      model.slices.push_back(verify_slice(json, sequences, limits, drafter));
  }
  const int pages = window > 0 ? limits.window_pages : limits.pool_pages;
  const auto room = static_cast<int>(
      kPageTokens * lesser(i64{limits.batch} * ceil_div(limits.context, kPageTokens), pages));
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
