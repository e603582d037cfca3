#include "compiler/model/narrow.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/model/layer_tensors.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

struct Mode {
  std::string_view name;
  DType codes;
  DType scales;  ///< Absent for the model's own type.
  int group;     ///< 0 for a whole row.
};

/// E4M3 scales have little range, so they get a tensor scale too.
constexpr std::array<Mode, 5> kModes{{{"fp8", DType::fp8_e4m3, DType::f32, 0},
                                      {"fp6", DType::fp6_e2m3, DType::fp8_e4m3, 32},
                                      {"nvfp4", DType::fp4_e2m1, DType::fp8_e4m3, 16},
                                      {"mxfp4", DType::fp4_e2m1, DType::ue8m0, 32},
                                      {"int4", DType::int4, kAbsent, 64}}};

void declare_scale(Json& weights, const std::string& matrix, const char* key,
                   const std::string& name, DType type, const Json& shape) {
  weights[name] = {{"shape", shape}};
  if (type != kAbsent) weights[name]["dtype"] = to_string(type);
  weights[matrix][key] = name;
}

void declare_in_mode(const Mode& mode, const std::string& matrix, Json& weights) {
  weights[matrix]["dtype"] = to_string(mode.codes);
  Json shape = weights[matrix]["shape"];
  const std::string columns =
      shape.back().is_string() ? shape.back().get<std::string>() : shape.back().dump();
  shape.back() = mode.group == 0 ? Json(1) : Json(fmt::format("{}/{}", columns, mode.group));
  declare_scale(weights, matrix, "scales", matrix + kScalesSuffix, mode.scales, shape);
  if (mode.scales != DType::fp8_e4m3) return;
  declare_scale(weights, matrix, "tensor_scale", matrix + kTensorScaleSuffix, DType::f32,
                Json::array({shape.size() == 3 ? shape[0] : Json(1)}));
}

}  // namespace

void declare_stored(const Checkpoint& checkpoint, Json& graph) {
  Json& weights = graph["weights"];
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const std::string pattern = pattern_of(name, weights, graph["dims"]["layers"]);
    if (!is_narrow(tensor.info.dtype) || !name.ends_with(".weight") || !weights.contains(pattern))
      continue;
    if (weights[pattern].contains("scales")) fail("tensor {} is quantised already", quote(name));
    weights[name] = Json(weights[pattern]);
    weights[name]["dtype"] = to_string(tensor.info.dtype);
    for (const auto& [suffix, key] : kCompanions) {
      if (std::string_view(suffix) != kScalesSuffix && !checkpoint.has(name + suffix)) continue;
      const TensorInfo& scale = checkpoint.info(name + suffix);
      declare_scale(weights, name, key, scale.name, scale.dtype, scale.shape);
    }
  }
}

void declare_quantised(const std::string& name, Json& graph) {
  const auto* mode = std::ranges::find(kModes, name, &Mode::name);
  if (mode == kModes.end())
    fail("cannot quantise to {}; the modes are fp8, fp6, nvfp4, mxfp4 and int4", quote(name));
  Json& weights = graph["weights"];
  const bool only_experts = is_true(get(graph["dims"], "quantize_only_experts"));
  for (const Json& repeat : graph["layers"]) {
    const Json layers = get(repeat, "layers");
    for (const Json& layer : layers) {
      const auto steers = [&](const Json& other) {
        const auto reads = [&](const char* field) { return get(other, field) == layer["output"]; };
        return (other["op"] == "route" && reads("input")) ||
               (other["op"] == "delta_net" && (reads("decay") || reads("strength")));
      };
      if (((only_experts || layer["op"] != "linear") && layer["op"] != "grouped_linear") ||
          std::ranges::any_of(layers, steers))
        continue;
      std::set<std::string> names{layer["weight"].get<std::string>()};
      for (i64 i = 0; i < graph["dims"]["layers"]; ++i)
        names.insert(name_in_layer(layer["weight"], i));
      for (const std::string& matrix : names) {
        if (weights.contains(matrix) && weights[matrix]["shape"].end()[-2] != 1)
          declare_in_mode(*mode, matrix, weights);
      }
    }
  }
}

}  // namespace mpk
