#include "compiler/model/narrow.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/graph/fields.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

struct Mode {
  std::string_view name;
  DType codes, scales;
  int group;  ///< 0 for a whole row.
};

/// E4M3 scales have little range, so they get a tensor scale too.
constexpr std::array<Mode, 4> kModes{{{"fp8", DType::fp8_e4m3, DType::f32, 0},
                                      {"fp6", DType::fp6_e2m3, DType::fp8_e4m3, 32},
                                      {"nvfp4", DType::fp4_e2m1, DType::fp8_e4m3, 16},
                                      {"mxfp4", DType::fp4_e2m1, DType::ue8m0, 32}}};

void expect(const Json& value, std::string_view what, const Json& supported) {
  if (std::ranges::count(supported, value) > 0) return;
  fail("quantisation with the {} {} is not supported; it must be one of {}", what,
       to_text(value).substr(0, 100), to_text(supported));
}

void check_scheme(const Json& scheme) {
  const Json method =
      get(scheme, scheme.contains("quant_library") ? "quant_library" : "quant_method");
  expect(method, "method", {"fp8", "compressed-tensors", "modelopt", "mxfp4"});
  if (!get(scheme, "weight_block_size").is_null())
    expect(scheme["weight_block_size"], "block", Json::array({{128, 128}}));
  if (method == "modelopt")
    expect(get(scheme, "quant_algo"), "algorithm",
           {"NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN"});
  if (method != "compressed-tensors") return;
  expect(get(scheme, "format"), "format",
         {"float-quantized", "naive-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
          "mxfp8-quantized", "mixed-precision"});
  for (const Json& group : get(scheme, "config_groups")) {
    const Json weights = get(group, "weights");
    if (weights.is_null()) continue;
    expect(get(weights, "type"), "weight type", Json::array({"float"}));
    expect(get(weights, "group_size"), "group size", {nullptr, -1, 16, 32, 128});
    expect(get(weights, "num_bits"), "weight bits", {4, 8});
    if (!get(weights, "block_structure").is_null())
      expect(weights["block_structure"], "block", Json::array({{128, 128}}));
  }
  expect(get(get(scheme, "sparsity_config"), "format"), "sparse format", {nullptr, "dense"});
  if (!get(scheme, "transform_config").empty())
    fail("quantisation with a transform_config is not supported");
}

/// The family's name for a tensor, which has {i} for the number of one of its layers.
std::string pattern_of(const std::string& name, i64 layers) {
  constexpr std::string_view kLayers = "model.layers.";
  if (!name.starts_with(kLayers)) return name;
  const i64 index = std::strtol(name.c_str() + kLayers.size(), nullptr, 10);
  const std::string start = fmt::format("{}{}.", kLayers, index);
  return index >= 0 && index < layers && name.starts_with(start)
             ? fmt::format("{}{{i}}.{}", kLayers, name.substr(start.size()))
             : name;
}

void declare_scale(Json& weights, const std::string& matrix, const char* key,
                   const std::string& name, DType type, const Json& shape) {
  weights[name] = {{"shape", shape}, {"dtype", to_string(type)}};
  weights[matrix][key] = name;
}

}  // namespace

bool is_quantised(const std::filesystem::path& folder, const Json& config) {
  std::filesystem::path path = folder / "config.json";
  Json scheme = get(config, "quantization_config");
  if (std::error_code ignored; scheme.is_null() && exists(folder / kSchemeFile, ignored)) {
    path = folder / kSchemeFile;
    scheme = {{"quant_method", "modelopt"},
              {"quant_algo", get(get(read_json_object(path), "quantization"), "quant_algo")}};
  }
  if (!scheme.is_null()) in_context(path.string(), [&] { check_scheme(scheme); });
  return !scheme.is_null();
}

void declare_stored(const Checkpoint& checkpoint, Json& graph) {
  Json& weights = graph["weights"];
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const std::string pattern = pattern_of(name, graph["dims"]["layers"]);
    if (!is_narrow(tensor.info.dtype) || !name.ends_with(".weight") || !weights.contains(pattern))
      continue;
    if (weights[pattern].contains("scales")) fail("tensor {} is quantised already", quote(name));
    weights[name] = Json(weights[pattern]);
    weights[name]["dtype"] = to_string(tensor.info.dtype);
    for (const auto& [key, suffix] :
         {std::pair{"scales", kScalesSuffix}, {"tensor_scale", kTensorScaleSuffix}}) {
      if (suffix == kTensorScaleSuffix && !checkpoint.has(name + suffix)) continue;
      const TensorInfo& scale = checkpoint.info(name + suffix);
      declare_scale(weights, name, key, scale.name, scale.dtype, scale.shape);
    }
  }
}

void declare_quantised(const std::string& name, Json& graph) {
  const auto* mode = std::ranges::find(kModes, name, &Mode::name);
  if (mode == kModes.end())
    fail("cannot quantise to {}; the modes are fp8, fp6, nvfp4 and mxfp4", quote(name));
  Json& weights = graph["weights"];
  for (const Json& repeat : graph["layers"]) {
    const Json layers = get(repeat, "layers");
    for (const Json& layer : layers) {
      const auto routes = [&](const Json& other) {
        return other["op"] == "route" && other["input"] == layer["output"];
      };
      if ((layer["op"] != "linear" && layer["op"] != "grouped_linear") ||
          std::ranges::any_of(layers, routes))
        continue;
      const std::string matrix = layer["weight"];
      weights[matrix]["dtype"] = to_string(mode->codes);
      Json shape = weights[matrix]["shape"];
      shape.back() = mode->group == 0
                         ? Json(1)
                         : Json(fmt::format("{}/{}", shape.back().get<std::string>(), mode->group));
      declare_scale(weights, matrix, "scales", matrix + kScalesSuffix, mode->scales, shape);
      if (mode->scales != DType::fp8_e4m3) continue;
      declare_scale(weights, matrix, "tensor_scale", matrix + kTensorScaleSuffix, DType::f32,
                    Json::array({shape.size() == 3 ? shape[0] : Json(1)}));
    }
  }
}

}  // namespace mpk
