#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

struct MqaLayer {
  int next, heads, size;
  std::string codes, query_scales, key_scales;
  int page, block;
  std::string floats = "f32";
};

/// A tensor's name is its field, and then the layer's number.
void add_mqa_layer(Json& graph, const MqaLayer& c) {
  const std::string id = std::to_string(graph["layers"].size());
  const i64 batch = graph["dims"]["batch"];
  Json layer{{"op", "mqa_logits"}, {"dtype", c.floats}, {"output", "logits" + id}};
  const auto add = [&](const std::string& field, Shape shape, const std::string& type,
                       const std::string& scales = "") {
    layer[field] = field + id;
    graph["inputs"][field + id] = {{"shape", shape}, {"dtype", type}};
    if (scales.empty()) return;
    shape.back() = scales == "f32" ? 1 : c.size / 32;
    graph["inputs"][field + id]["scales"] = "scales_" + field + id;
    graph["inputs"]["scales_" + field + id] = {{"shape", shape}, {"dtype", scales}};
  };
  add("query", {batch, c.next, c.heads, c.size}, c.codes, c.query_scales);
  add("key", c.page == 0 ? Shape{611, c.size} : Shape{11, c.page, c.size}, c.codes, c.key_scales);
  add("head_weights", {batch, c.next, c.heads}, c.floats);
  add("ends", {batch, c.next}, "i32");
  if (c.page == 0 || c.next == 3) add("starts", {batch, c.next}, "i32");
  if (c.page != 0) add("pages", {batch, 1 + 512 / c.page}, "i32");
  if (c.block != 0) {
    add("blocks", {batch, c.next, 37}, "i32");
    layer["block_size"] = c.block;
  }
  graph["layers"].push_back(layer);
  graph["outputs"].push_back("logits" + id);
}

std::string mqa_graph(int batch, const std::vector<MqaLayer>& layers) {
  Json graph{{"version", 1}, {"dims", {{"batch", batch}}}};
  for (const MqaLayer& layer : layers) add_mqa_layer(graph, layer);
  return graph.dump();
}

}  // namespace

std::vector<GraphCase> mqa_cases() {
  const std::string e4m3 = "fp8_e4m3";
  const std::string e2m1 = "fp4_e2m1";
  const std::string mx = "ue8m0";
  return {{mqa_graph(3, {{2, 64, 128, e4m3, "", "f32", 64, 0},
                         {1, 32, 128, e2m1, mx, mx, 0, 0},
                         {3, 16, 64, e4m3, mx, mx, 32, 0, "bf16"},
                         {1, 32, 64, e2m1, mx, mx, 128, 16}}),
           132, 3},
          {mqa_graph(5, {{1, 16, 32, e2m1, mx, mx, 256, 0},
                         {3, 32, 32, "fp8_e5m2", "f32", "f32", 0, 0, "f16"},
                         {1, 64, 128, e4m3, mx, mx, 0, 8}}),
           7, 4},
          {mqa_graph(35, {{1, 16, 32, e4m3, "f32", "", 32, 0}}), 3, 34}};
}

}  // namespace mpk::test
