#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

constexpr const char* kIntegerLinears = R"({"version": 1,
  "inputs": {"x": {"shape": ["batch", "k"]}},
  "weights": {"gain": {"shape": ["k"]}, "bias": {"shape": [139]}},
  "layers": [{"op": "rmsnorm", "input": "x", "weight": "gain", "plus_one": "plus_one", "output": "n"},
             {"op": "linear", "input": "n", "weight": "a", "output": "g"},
             {"op": "silu_mul", "input": "g", "output": "y"},
             {"op": "linear", "input": "x", "weight": "b", "bias": "bias", "dtype": "f32", "output": "z"}],
  "outputs": ["y", "z"]})";

struct IntegerForm {
  const char* type;
  const char* scales;
  int group;  ///< 0 for a whole row.
  bool zero_points = false, order = false;
};

Json integer_weight(const std::string& name, Shape shape, const IntegerForm& form) {
  Json tensors{{name, {{"shape", shape}, {"dtype", "int4"}, {"scales", name + "s"}}}};
  if (form.order) {
    tensors[name]["order"] = name + "o";
    tensors[name + "o"] = {{"shape", {shape.back()}}, {"dtype", "i32"}};
  }
  shape.back() = form.group == 0 ? 1 : ceil_div(shape.back(), form.group);
  tensors[name + "s"] = {{"shape", shape}, {"dtype", form.scales}};
  if (form.zero_points) {
    tensors[name]["zero_points"] = name + "z";
    tensors[name + "z"] = {{"shape", shape}, {"dtype", "int4"}, {"std", 3}};
  }
  return tensors;
}

GraphCase integer_linears(const IntegerForm& form, int batch, int depth, int workers, int live) {
  Json graph = Json::parse(kIntegerLinears);
  graph["dtype"] = form.type;
  graph["dims"] = {{"batch", batch}, {"k", depth}, {"plus_one", form.zero_points}};
  graph["weights"].update(integer_weight("a", {2 * 88, depth}, form));
  graph["weights"].update(integer_weight("b", {139, depth}, form));
  return {graph.dump(), workers, live};
}

GraphCase integer_experts(const IntegerForm& form, int batch, int live) {
  Json graph = Json::parse(expert_cases().front().json);
  graph["dtype"] = form.type;
  graph["dims"]["batch"] = batch;
  for (const char* name : {"gate", "up", "down"})
    graph["weights"].update(integer_weight(name, graph["weights"][name]["shape"], form));
  return {graph.dump(), 7, live};
}

}  // namespace

std::vector<GraphCase> integer_cases() {
  return {integer_linears({"f16", "f16", 128, true}, 1, 1064, 132, 1),
          integer_linears({"bf16", "bf16", 64}, 2, 1024, 5, 2),
          integer_linears({"bf16", "f16", 32, true}, 7, 333, 30, 6),
          integer_linears({"bf16", "f32", 16, true}, 19, 672, 1, 18),
          integer_linears({"f16", "f16", 128, true, true}, 5, 640, 7, 4),
          integer_linears({"bf16", "bf16", 0, true}, 70, 600, 5, 63),
          integer_linears({"f16", "f32", 0}, 3, 300, 5, 3),
          integer_experts({"f16", "f16", 32, true}, 9, 6),
          integer_experts({"bf16", "bf16", 16}, 1, 1)};
}

std::vector<GraphCase> wide_integer_cases() {
  return {integer_linears({"f16", "f16", 128, true, true}, 1024, 512, 2, 150),
          integer_linears({"bf16", "bf16", 32, true}, 1024, 328, 3, 70),
          integer_linears({"bf16", "f16", 64}, 1024, 512, 1, 130),
          integer_experts({"bf16", "f32", 128, true}, 2100, 100)};
}

}  // namespace mpk::test
