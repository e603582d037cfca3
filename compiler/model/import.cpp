#include "compiler/model/import.h"

#include <algorithm>

#include "compiler/graph/fields.h"
#include "compiler/graph/graph.h"
#include "compiler/model/config.h"
#include "compiler/model/fp8_cache.h"
#include "compiler/model/layer_tensors.h"
#include "compiler/model/lossless.h"
#include "compiler/model/narrow.h"
#include "compiler/model/scheme.h"
#include "compiler/model/slice.h"
#include "runtime/io/fail.h"
#include "runtime/plan/model.h"
#include "tasks/attention/paged/params.h"

namespace mpk {
namespace {

namespace fs = std::filesystem;
using attention::kPageTokens;

/// A model's whole context can take more memory than its weights.
constexpr i64 kDefaultContext = 8192;

struct ConfiguredFamily {
  Family family;
  ModelConfig model;
};

/// `base` is the folder with the config.
ConfiguredFamily configure_family(const fs::path& base, const CompileOptions& options) {
  const Json config = read_json_object(base / kModelConfigFile);
  const std::vector<Family> families =
      options.family.empty() ? shipped_families() : std::vector{read_family(options.family)};
  std::string context = (base / kModelConfigFile).string();
  if (!options.family.empty()) context += ", read by " + options.family.string();
  return in_context(context, [&] {
    const Family& family = find_family(families, config);
    const auto given = options.dims.find("context");
    return ConfiguredFamily{
        family,
        read_config(family, config, given == options.dims.end() ? Json() : Json(given->second))};
  });
}

Json family_graph(const Family& family, const Json& dims) {
  Json graph = parse_json(R"({"version": 1, "outputs": ["logits"], "inputs": {
      "tokens": {"shape": ["batch"], "dtype": "i32"},
      "positions": {"shape": ["sequences"], "dtype": "i32"},
      "pages": {"shape": ["sequences", "context/64"], "dtype": "i32"},
      "window_pages": {"shape": ["sequences", "context/64"], "dtype": "i32"},
      "state_slots": {"shape": ["sequences"], "dtype": "i32"}}})");
  graph.update({{"name", family.name},
                {"dims", dims},
                {"weights", family.weights},
                {"state", family.state},
                {"layers", family.layers}});
  return graph;
}

void check_logits(const Graph& graph) {
  const Value& logits = graph.values[graph.outputs.front()];
  if (logits.dtype == DType::f32 && logits.shape.size() == 2 && rows_of(logits) == graph.batch())
    return;
  fail(R"(its "logits" are {}, but must have a row for each token, and the "dtype" f32)",
       type_and_shape(logits));
}

/// Where a checkpoint cannot be read, a quantisation that mpk lacks is the likely cause.
Checkpoint open_checkpoint(const fs::path& folder, const fs::path& base,
                           const LoadSettings& settings) {
  try {
    return {folder, base, settings};
  } catch (const InputError&) {
    check_quantisation(base_folder(folder, base), true);
    throw;
  }
}

/// The config's own word on types and ties is often stale, so the tensors decide.
void consult_weights(const Checkpoint& checkpoint, Json& graph) {
  graph["dtype"] = to_string(checkpoint.is_f16() ? DType::f16 : DType::bf16);
  if (checkpoint.tied_tensors_differ()) graph["dims"]["tied"] = false;
  declare_stored(checkpoint, graph);
}

void set_capacity(const std::map<std::string, i64>& given, i64 model_context, Json& dims) {
  const std::vector<std::string_view> known{"batch", "context", "cache", "window_cache"};
  for (const auto& [name, value] : given) {
    if (std::ranges::count(known, name) == 0) fail_unknown("dim of a model", name, known);
  }
  const auto size = [&](const char* name, i64 otherwise) {
    return as_positive_integer(given.contains(name) ? given.at(name) : otherwise,
                               "dim " + quote(name));
  };
  const i64 batch = size("batch", 1);
  if (batch > kMaxSequences) fail("a batch has at most {} sequences, not {}", kMaxSequences, batch);
  const i64 context = size("context", std::min(model_context, kDefaultContext));
  if (context > model_context) {
    fail("a context of {} tokens is past the model's context limit of {}", context, model_context);
  }
  const i64 cache = size("cache", std::min(batch * round_up(context, kPageTokens), kMaxSize));
  if (ceil_div(cache, kPageTokens) < batch) {
    fail("a cache of {} tokens has less than one page of {} for each of {} sequences", cache,
         kPageTokens, batch);
  }
  dims.update({{"batch", batch},
               {"sequences", batch},
               {"context", context},
               {"cache", cache},
               {"window_cache", cache}});
  dims["slots"] =
      batch + std::min(kLeastSavedStates + cache / kTokensPerSavedState, batch * kLeastSavedStates);
}

/// By default, no sequence of the batch waits for a page of its window.
void set_window_cache(const std::map<std::string, i64>& given, int window, Json& dims) {
  if (window == 0) return;
  const i64 cache = round_up(dims["cache"].get<i64>(), kPageTokens);
  const i64 span = window_tokens(window, dims["context"]);
  i64 tokens = dims["batch"].get<i64>() * span;
  if (given.contains("window_cache")) tokens = given.at("window_cache");
  if (tokens < std::min(span, cache)) {
    fail("a window_cache of {} tokens is less than the {} that one sequence needs", tokens,
         std::min(span, cache));
  }
  dims["window_cache"] = std::min(tokens, cache);
}

/// None for lookup, and for no drafts. An MTP head was not trained for an adapter's model.
std::optional<Drafter> choose_drafter(const Family& family, const fs::path& folder,
                                      const fs::path& base, const std::string& draft,
                                      const std::string& graph) {
  if (names_folder(draft)) return import_drafter(draft, read_graph(graph, {}));
  const bool by_default = draft.empty() && has_weights(base) && !has_adapter(folder);
  std::optional<Drafter> head;
  try {
    if (!family.mtp.empty() && (by_default || draft == "mtp"))
      head = import_mtp(family.mtp, base, read_graph(graph, {}));
  } catch (const InputError&) {
    if (!by_default) throw;  // Lookup gives the same text.
  }
  if (!head && draft == "mtp") fail("{} has no MTP head to draft with", base.string());
  return head;
}

}  // namespace

int window_of(const Graph& graph) {
  double longest = 0;
  for (const Layer& layer : graph.layers) {
    const auto is_port = [&](ValueId id) { return graph.values[id].name == port::kWindowPages; };
    if (std::ranges::none_of(layer.operands(), is_port)) continue;
    if (!layer.numbers.contains("window"))
      fail("{} reads {}, but has no window", layer.label, quote(port::kWindowPages));
    longest = std::max(longest, layer.numbers.at("window"));
  }
  return static_cast<int>(lesser(longest, graph.dims.at("context")));
}

i64 window_tokens(int window, i64 context) {
  return lesser(i64{window_span(window, kLongChunk)} * kPageTokens, round_up(context, kPageTokens));
}

i64 context_limit(const fs::path& folder, const CompileOptions& options) {
  return configure_family(base_folder(folder, options.base), options).model.context;
}

ImportedModel import_model(const fs::path& folder, const CompileOptions& options) {
  if (!options.dtype.empty() && options.dtype != "bf16" && options.dtype != "f16")
    fail("a model runs in bf16 or f16, not in {}", quote(options.dtype));
  if (!options.kv_cache_dtype.empty() && options.kv_cache_dtype != "fp8")
    fail("a KV cache is fp8 or has the model's own type, and cannot be {}",
         quote(options.kv_cache_dtype));
  const fs::path base = base_folder(folder, options.base);
  const ConfiguredFamily configured = configure_family(base, options);
  const Family& family = configured.family;
  const ModelConfig& model = configured.model;
  Json graph = family_graph(family, model.dims);
  set_capacity(options.dims, model.context, graph["dims"]);
  const std::string settings = to_text(load_settings(family, model.tensors, model.shared));
  int window = 0;
  bool lossless = false;
  // What follows, here and in the slicer, edits the graph and relies on its form.
  const LoadSettings loading =
      in_context((options.family.empty() ? folder : options.family).string(), [&] {
        declare_layer_tensors(graph);
        const Graph plain = read_graph(to_text(graph), {});
        check_logits(plain);
        window = window_of(plain);
        lossless = options.lossless.value_or(packing_pays(plain));
        return LoadSettings(settings);
      });
  set_window_cache(options.dims, window, graph["dims"]);
  if (lossless) declare_lossless(graph["weights"]);

  std::optional<Checkpoint> checkpoint;
  if (has_weights(base) || claims_quantisation(base)) {
    checkpoint = open_checkpoint(folder, options.base, loading);
    check_quantisation(base, checkpoint->is_quantised());
    if (checkpoint->is_quantised() && !options.quantize.empty())
      fail("{} is quantised already", base.string());
    consult_weights(*checkpoint, graph);
  }
  if (!options.quantize.empty()) declare_quantised(options.quantize, graph);
  if (!options.kv_cache_dtype.empty())
    in_context(base.string(), [&] { declare_fp8_caches(base, loading, graph); });
  if (!options.dtype.empty()) graph["dtype"] = options.dtype;
  if (lossless && checkpoint) keep_bad_matrices_plain(*checkpoint, graph);
  ImportedModel imported{to_text(graph), settings};
  imported.drafter = choose_drafter(family, folder, base, options.draft, imported.graph);
  if (imported.drafter) {
    if (lossless) declare_lossless(imported.drafter->declarations["weights"]);
    Json both = parse_json(settings);
    both[kDraftSettings] = imported.drafter->settings;
    imported.settings = to_text(both);
  } else {
    imported.looks_up = options.draft != "none";
  }
  return imported;
}

std::string upgrade_settings(std::string_view old_settings, std::string_view graph_name) {
  const auto family = std::ranges::find(shipped_families(), graph_name, &Family::name);
  if (family == shipped_families().end()) fail("no model family is named {}", quote(graph_name));
  // The old settings are the shared keys as the config had them, with null for an absent one.
  const Json shared = parse_json(old_settings);
  Json settings = load_settings(*family, family->tensors, as_object(shared, "a plan's settings"));
  settings["defaults"] = Json::object();
  return to_text(settings);
}

}  // namespace mpk
