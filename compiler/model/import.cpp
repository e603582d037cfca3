#include "compiler/model/import.h"

#include <algorithm>

#include "compiler/embedded.h"
#include "compiler/graph/fields.h"
#include "compiler/model/config.h"
#include "compiler/model/narrow.h"
#include "runtime/io/fail.h"
#include "runtime/kernel/loop.h"
#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

namespace fs = std::filesystem;
using attention::kPageTokens;

/// A model's whole context can take more memory than its weights.
constexpr i64 kDefaultContext = 8192;

ModelConfig model_in(const fs::path& folder, const Json& config) {
  return in_context((folder / "config.json").string(), [&] { return read_config(config); });
}

Json family_graph(std::string_view path) {
  const auto graphs = embedded_graphs();
  Json graph = parse_json(std::ranges::find(graphs, path, &EmbeddedFile::name)->text);
  for (const char* name : {"temperature", "top_k", "top_p", "seed"}) graph["inputs"].erase(name);
  graph["layers"].erase(graph["layers"].size() - 1);
  graph["outputs"] = Json::array({"logits"});
  return graph;
}

/// The config's own word on types is often stale, so the tensors decide.
void consult_weights(const Checkpoint& checkpoint, Json& graph) {
  const HostTensor embedding = checkpoint.tensor(kEmbeddingName);
  graph["dtype"] = to_string(embedding.info.dtype == DType::f16 ? DType::f16 : DType::bf16);
  // transformers 5 keeps a head that differs, whatever the config says.
  Json& tied = graph["dims"]["tied"];
  if (tied == true && checkpoint.has(kHeadName)) tied = checkpoint.tensor(kHeadName) == embedding;
  declare_stored(checkpoint, graph);
}

void set_capacity(const std::map<std::string, i64>& given, i64 model_context, Json& dims) {
  const std::vector<std::string_view> known{"batch", "context", "cache"};
  for (const auto& [name, value] : given) {
    if (std::ranges::count(known, name) == 0) fail_unknown("dim of a model", name, known);
  }
  const auto size = [&](const char* name, i64 otherwise) {
    return as_positive_integer(given.contains(name) ? given.at(name) : otherwise,
                               "dim " + quote(name));
  };
  const i64 batch = size("batch", 1);
  if (batch > kMaxLoopRows) fail("a batch has at most {} sequences, not {}", kMaxLoopRows, batch);
  const i64 context = size("context", std::min(model_context, kDefaultContext));
  if (context > model_context) {
    fail("a context of {} tokens is past the model's context limit of {}", context, model_context);
  }
  const i64 cache = size("cache", std::min(batch * round_up(context, kPageTokens), kMaxSize));
  if (ceil_div(cache, kPageTokens) < batch) {
    fail("a cache of {} tokens has less than one page of {} for each of {} sequences", cache,
         kPageTokens, batch);
  }
  dims.update({{"batch", batch}, {"sequences", batch}, {"context", context}, {"cache", cache}});
}

}  // namespace

i64 context_limit(const fs::path& folder, const CompileOptions& /*options*/) {
  return model_in(folder, read_json_object(folder / "config.json")).context;
}

ImportedModel import_model(const fs::path& folder, const CompileOptions& options) {
  const Json config = read_json_object(folder / "config.json");
  const bool quantised = is_quantised(folder, config);
  const ModelConfig model = model_in(folder, config);
  Json graph = family_graph(model.family);
  for (const auto& [name, value] : model.dims.items()) {
    if (graph["dims"].contains(name)) graph["dims"][name] = value;
  }
  if (!options.quantize.empty()) {
    if (quantised) fail("{} is quantised already", folder.string());
    declare_quantised(options.quantize, graph);
  }
  if (quantised || Checkpoint::exists(folder)) consult_weights(Checkpoint(folder), graph);
  if (!options.dtype.empty()) {
    if (options.dtype != "bf16" && options.dtype != "f16")
      fail("a model runs in bf16 or f16, not in {}", quote(options.dtype));
    graph["dtype"] = options.dtype;
  }
  set_capacity(options.dims, model.context, graph["dims"]);
  return {to_text(graph), to_text(model.settings)};
}

}  // namespace mpk
