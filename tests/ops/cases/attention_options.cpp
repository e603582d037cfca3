#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

enum AttentionOptions {
  kWithScale = 1,
  kWithSinks = 2,
  kWithPlusOne = 4,
  kWithValueNorm = 8,
  kWithReader = 16,  ///< A second layer, which only reads the caches.
  kWithoutNorms = 32,
  kWithFp8Cache = 64,
};

GraphCase with_options(const AttentionShape& shape, int options, int rotary_size = 0) {
  GraphCase result = attention_case(shape);
  Json graph = Json::parse(result.json);
  Json attention = graph["layers"].back();
  Json layers = Json::array();
  for (Json layer : graph["layers"]) {
    if (layer["op"] == "head_norm") layer["plus_one"] = (options & kWithPlusOne) != 0;
    if (layer["op"] == "rope" && rotary_size > 0) layer["rotary_size"] = rotary_size;
    if (layer["op"] == "rope")
      layer["scaling"] = {{"rope_type", "linear"}, {"factor", 2}, {"attention_factor", 0.8}};
    if (layer["op"] == "rope" || (layer["op"] == "head_norm" && (options & kWithoutNorms) == 0))
      layers.push_back(layer);
  }
  if ((options & kWithScale) != 0) attention["scale"] = 0.03;
  if ((options & kWithSinks) != 0) {
    graph["weights"]["sinks"] = {{"shape", {shape.group * shape.key_heads}}, {"std", 4}};
    attention["sinks"] = "sinks";
  }
  if ((options & kWithValueNorm) != 0) {
    layers.push_back({{"op", "scale"}, {"input", "v"}, {"factor", 4}, {"output", "v"}});
    layers.push_back(
        {{"op", "head_norm"}, {"input", "v"}, {"head_size", shape.head_size}, {"output", "v"}});
  }
  layers.push_back(attention);
  if ((options & kWithReader) != 0) {
    for (const char* field : {"key", "value"}) attention.erase(field);
    attention.update({{"output", "again"}, {"scale", 0.02}});
    layers.push_back(attention);
    graph["outputs"].push_back("again");
  }
  graph["layers"] = layers;
  result.json = graph.dump();
  // The values' scale clips the largest of them.
  return (options & kWithFp8Cache) != 0 ? with_fp8_cache(result, 0.03, 0.007) : result;
}

}  // namespace

GraphCase with_fp8_cache(GraphCase attention, double key_scale, double value_scale) {
  Json graph = Json::parse(attention.json);
  Json cache = graph["state"]["keys"];
  cache["shape"][2] = 2 * cache["shape"][2].get<int>();
  cache.update({{"dtype", "fp8_e4m3"}, {"std", 30}});
  graph["state"] = {{"both", cache}};
  for (Json& layer : graph["layers"]) {
    if (layer.erase("key_cache") + layer.erase("value_cache") > 0)
      layer.update({{"kv_cache", "both"}, {"key_scale", key_scale}, {"value_scale", value_scale}});
  }
  attention.json = graph.dump();
  return attention;
}

std::vector<GraphCase> attention_option_cases(bool wide) {
  constexpr int kGemma = kWithScale | kWithValueNorm | kWithReader;
  constexpr int kSinks = kWithSinks | kWithoutNorms;
  if (wide) {
    std::vector cases{
        with_options({512, 2, 1, 1, 140, 4, 0, true, "bf16", 5}, kGemma),
        with_options({512, 1, 2, 3, 50, 3, 70, true, "f16", 7, true}, kSinks, 128),
        with_options({64, 3, 2, 3, 50, 4, 30, true, "bf16", 5, true}, kSinks | kWithReader),
        with_options({256, 2, 1, 1, 133, 3}, kWithPlusOne, 64)};
    cases[1].host_cc = 120;
    return cases;
  }
  return {with_options({512, 16, 1, 2, 1, 7}, kGemma),
          with_options({512, 3, 2, 2, 13, 2, 20, true, "f16", 5, true}, kSinks),
          with_options({512, 1, 1, 1, 3, 9}, kWithPlusOne, 128),
          with_options({64, 8, 2, 2, 1, 12}, kSinks),
          with_options({64, 3, 2, 2, 20, 6, 100}, kSinks | kWithScale | kWithReader, 16),
          with_options({128, 2, 1, 2, 2, 3}, kWithSinks),
          with_options({100, 7, 1, 2, 4, 6}, kSinks | kWithFp8Cache),
          with_options({256, 6, 1, 2, 1, 3}, kWithPlusOne, 64),
          with_options({96, 1, 3, 2, 2, 3}, kWithValueNorm, 48),
          with_options({80, 2, 1, 2, 1, 2}, kWithPlusOne | kWithValueNorm),
          with_options({80, 2, 1, 2, 1, 2}, kWithValueNorm, 20)};
}

std::vector<GraphCase> fp8_cache_cases(bool wide) {
  constexpr int kFp8 = kWithFp8Cache;
  constexpr int kGemma = kFp8 | kWithScale | kWithValueNorm | kWithReader;
  if (wide) {
    std::vector cases{
        with_options({128, 2, 2, 1, 150, 6, 0, true, "bf16", 5}, kFp8),
        with_options({80, 3, 3, 3, 50, 4, 70, false, "f16", 7, true}, kFp8 | kWithSinks),
        with_options({512, 1, 1, 1, 140, 3, 40, true, "bf16", 5}, kGemma)};
    cases[1].host_cc = 120;
    return cases;
  }
  return {with_options({128, 4, 2, 2, 1, 12}, kFp8),
          with_options({80, 3, 3, 2, 20, 6, 100, false, "f16", 5, true}, kFp8 | kWithSinks),
          with_options({256, 6, 1, 2, 1, 3}, kFp8 | kWithPlusOne, 64),
          with_options({512, 4, 1, 2, 1, 7}, kGemma)};
}

}  // namespace mpk::test
