#include "tests/support/narrow_checks.h"

#include <algorithm>
#include <cmath>

#include "compiler/check/reference.h"
#include "tasks/formats/numbers.h"
#include "tests/support/catch.h"

namespace mpk::test {
namespace {

struct Way {
  const char* codes;
  const char* scales;
  int rows, columns;  ///< That share a scale; 0 for all.
  bool tensor_scale = false;
};

constexpr std::array<Way, kNarrowWays> kWays{{{"fp8_e4m3", "f32", 128, 128},
                                              {"fp4_e2m1", "fp8_e4m3", 1, 16, true},
                                              {"fp4_e2m1", "ue8m0", 1, 32},
                                              {"fp8_e4m3", "ue8m0", 1, 32},
                                              {"fp6_e2m3", "fp8_e4m3", 1, 32, true},
                                              {"fp8_e4m3", "bf16", 1, 0},
                                              {"fp8_e5m2", "f32", 0, 0, true},
                                              {"fp6_e3m2", "ue8m0", 1, 32},
                                              {"fp4_e2m1", "f16", 1, 128},
                                              {"fp8_e5m2", "fp8_e4m3", 1, 16}}};

class GraphWriter {
 public:
  GraphWriter(int batch, int depth, const char* type) : depth_(depth) {
    graph_["inputs"]["x"] = {{"shape", {batch, depth}}, {"dtype", type}};
  }

  /// x, in the types of a way.
  std::string quantised(int way) {
    const Way& w = kWays[way];
    Json layer{{"op", "quantize"}, {"input", "x"}, {"dtype", w.codes}};
    if (w.columns != 0) layer["group"] = w.columns;
    if (w.scales[0] == 'u' || w.scales[1] == 'p') layer["scale_dtype"] = w.scales;
    return add(layer);
  }

  std::string linear(const std::string& input, int width, int way, Json layer = Json::object()) {
    const std::string name = "w" + std::to_string(graph_["layers"].size());
    graph_["weights"].update(narrow_weight(name, {width, depth_}, way));
    layer.update({{"op", "linear"}, {"input", input}, {"weight", name}});
    return add(layer);
  }

  std::string vector(int size) {
    const std::string name = "v" + std::to_string(graph_["weights"].size());
    graph_["weights"][name] = {{"shape", {size}}, {"dtype", graph_["inputs"]["x"]["dtype"]}};
    return name;
  }

  std::string add(Json layer) {
    layer["output"] = "y" + std::to_string(graph_["layers"].size());
    graph_["layers"].push_back(layer);
    return layer["output"];
  }

  void output(const std::string& name) { graph_["outputs"].push_back(name); }
  [[nodiscard]] std::string text() const { return graph_.dump(); }

 private:
  int depth_;
  Json graph_{{"version", 1}, {"layers", Json::array()}, {"weights", Json::object()}};
};

constexpr const char* kConversions = R"({"version": 1,
  "inputs": {"wide": {"shape": [256, 256], "dtype": "WIDE"}, "codes": {"shape": [1, 256], "dtype": "NARROW"}},
  "layers": [{"op": "cast", "input": "wide", "dtype": "NARROW", "output": "down"},
             {"op": "cast", "input": "codes", "dtype": "f32", "output": "up"},
             {"op": "cast", "input": "codes", "dtype": "WIDE", "output": "half"}],
  "outputs": ["down", "up", "half"]})";

/// The finite values of a type from zero up, from its definition.
std::vector<double> magnitudes(DType type) {
  const NarrowFormat format = format_of(type);
  std::vector<double> values;
  for (u32 code = 0; code <= format.largest; ++code) {
    const int exponent = static_cast<int>(code >> format.mantissa_bits);
    const double fraction = std::ldexp(code % (1 << format.mantissa_bits), -format.mantissa_bits);
    values.push_back(
        std::ldexp(fraction + (exponent > 0 ? 1 : 0), std::max(exponent, 1) - format.bias()));
  }
  return values;
}

double nearest(const std::vector<double>& values, double x) {
  const auto above = std::ranges::lower_bound(values, std::abs(x));
  if (above == values.end() || above == values.begin())
    return std::copysign(above == values.end() ? values.back() : 0, x);
  const double excess = (*above - std::abs(x)) - (std::abs(x) - above[-1]);
  return std::copysign(
      excess < 0 || (excess == 0 && (above - values.begin()) % 2 == 0) ? *above : above[-1], x);
}

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

void check_conversions(DType wide, DType narrow, const CompileOptions& options, Device device) {
  Json graph = Json::parse(kConversions);
  graph["inputs"]["wide"]["dtype"] = graph["layers"][2]["dtype"] = to_string(wide);
  graph["inputs"]["codes"]["dtype"] = graph["layers"][0]["dtype"] = to_string(narrow);
  Harness harness(compile_text(graph.dump(), options), {.device = device});
  const u32 sign = format_of(narrow).sign();
  harness.load([&](const Value& value) {
    const std::shared_ptr<char[]> data = std::make_unique<char[]>(value.bytes());
    for (u32 i = 0; i < value.elements(); ++i) {
      if (value.dtype == wide) std::memcpy(&data[2 * i], &i, 2);
      if (value.dtype == narrow) set_code(narrow, data.get(), i, i % (2 * sign));
    }
    return HostTensor{value, data};
  });
  harness.run(1);
  const std::vector<HostTensor> outputs = harness.outputs();
  const std::vector<double> values = magnitudes(narrow);
  int wrong = 0;
  for (u32 bits = 0; const double result : to_doubles(outputs[0])) {
    const double x = get_element(wide, &bits, 0);
    wrong += same(result, !std::isnan(x)         ? nearest(values, x)
                          : bits_of(narrow) == 8 ? x
                                                 : values.back())
                 ? 0
                 : 1;
    ++bits;
  }
  for (u32 i = 0; i < 256; ++i) {
    const bool infinite = narrow == DType::fp8_e5m2 && i % sign == values.size();
    const double magnitude = i % sign < values.size() ? values[i % sign]
                             : infinite               ? INFINITY
                                                      : NAN;
    for (const HostTensor& output : std::span(outputs).subspan(1)) {
      wrong += same(get_element(output.info.dtype, output.data.get(), i),
                    (i & sign) != 0 ? -magnitude : magnitude)
                   ? 0
                   : 1;
    }
  }
  CHECK(wrong == 0);
}

}  // namespace

Json narrow_weight(const std::string& name, Shape shape, int way) {
  const Way& w = kWays[way];
  Json tensors{{name, {{"shape", shape}, {"dtype", w.codes}, {"scales", name + "s"}}}};
  if (w.tensor_scale) {
    tensors[name]["tensor_scale"] = name + "t";
    tensors[name + "t"] = {{"shape", {shape.size() == 3 ? shape[0] : 1}}, {"dtype", "f32"}};
  }
  shape.back() = w.columns == 0 ? 1 : ceil_div(shape.back(), w.columns);
  shape.end()[-2] = w.rows == 0 ? 1 : ceil_div(shape.end()[-2], w.rows);
  tensors[name + "s"] = {{"shape", shape}, {"dtype", w.scales}};
  return tensors;
}

std::vector<GraphCase> narrow_cases() {
  std::vector<GraphCase> cases;
  constexpr std::array kBatches{1, 2, 7, 19, 70};
  for (int i = 0; i < 2 * kNarrowWays; ++i) {
    const int way = i / 2;
    const int batch = kBatches[(i + i / 10) % kBatches.size()];
    const int depth = std::array{1064, 333, 672}[i % 3];
    GraphWriter graph(batch, depth, i % 4 == 3 ? "f16" : "bf16");
    const std::string normed =
        graph.add({{"op", "rmsnorm"}, {"input", "x"}, {"weight", graph.vector(depth)}});
    graph.output(graph.add({{"op", "silu_mul"}, {"input", graph.linear(normed, 2 * 83, way)}}));
    graph.output(graph.linear("x", 203, way, {{"bias", graph.vector(203)}}));
    const std::string codes = graph.quantised(i % 2 == 0 ? way : (way + 3) % kNarrowWays);
    graph.output(graph.linear(codes, 139, way, {{"dtype", i % 4 == 0 ? "f32" : "f16"}}));
    graph.output(graph.add({{"op", "dequantize"}, {"input", codes}}));
    graph.output(codes);
    cases.push_back({graph.text(), std::array{1, 5, 30, 132}[i / 2 % 4], batch - batch / 10});
  }
  for (const bool all : {false, true}) cases.push_back({narrow_mma_graph(all), 7, 8});
  Json graph = Json::parse(R"({"version": 1,
    "inputs": {"x": {"shape": [130, 150]}, "s": {"shape": [2, 2], "dtype": "f32"}},
    "layers": [{"op": "quantize", "input": "x", "dtype": "fp6_e3m2", "given_scales": "s", "output": "q"},
               {"op": "dequantize", "input": "q", "dtype": "f32", "output": "y"},
               {"op": "dequantize", "input": "w", "dtype": "f16", "output": "z"},
               {"op": "cast", "input": "x", "dtype": "ue8m0", "output": "e"}],
    "outputs": ["q", "y", "z", "e"]})");
  graph["weights"] = narrow_weight("w", {3, 5, 37}, 1);
  cases.push_back({graph.dump(), 7, 1});
  return cases;
}

std::string narrow_mma_graph(bool all) {
  GraphWriter graph(8, 640, "bf16");
  for (const auto& [input, weight] : {std::pair{0, 0}, {5, 6}, {1, 1}, {2, 2}, {3, 2}, {4, 8}}) {
    if (all || weight == 0 || weight == 6)
      graph.output(graph.linear(graph.quantised(input), 200, weight));
  }
  return graph.text();
}

void check_every_conversion(const CompileOptions& options, Device device) {
  using enum DType;
  for (const DType narrow : {fp8_e4m3, fp8_e5m2, fp6_e2m3, fp6_e3m2, fp4_e2m1}) {
    for (const DType wide : {bf16, f16}) {
      CAPTURE(to_string(narrow), to_string(wide));
      check_conversions(wide, narrow, options, device);
    }
  }
}

}  // namespace mpk::test
