#include "compiler/model/narrow.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/graph/fields.h"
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

void expect(const Json& value, std::string_view what, const Json& supported) {
  if (std::ranges::count(supported, value) > 0) return;
  fail("quantisation with the {} {} is not supported; it must be one of {}", what,
       to_text(value).substr(0, 100), to_text(supported));
}

Json integer_groups() { return {nullptr, -1, 16, 32, 64, 128, 256, 512, 1024}; }

/// AWQ's or GPTQ's. A layer with settings of its own shows them in its tensors' shapes.
void check_integer_scheme(const Json& scheme) {
  expect(get(scheme, "bits", 4), "weight bits", Json::array({4}));
  expect(get(scheme, "group_size"), "group size", integer_groups());
  const Json formats = scheme["quant_method"] == "awq" ? Json{nullptr, "gemm", "GEMM"}
                                                       : Json{nullptr, "gptq", "gptq_v2"};
  for (const char* key : {"version", "format", "checkpoint_format"})
    expect(get(scheme, key), key, formats);
  for (const char* key : {"rotation", "adapter", "is_marlin_format"})
    expect(get(scheme, key), key, {nullptr, false});
}

void check_scheme(const Json& scheme) {
  const Json method =
      get(scheme, scheme.contains("quant_library") ? "quant_library" : "quant_method");
  expect(method, "method",
         {"fp8", "fbgemm_fp8", "compressed-tensors", "modelopt", "mxfp4", "awq", "gptq"});
  if (method == "awq" || method == "gptq") check_integer_scheme(scheme);
  if (!get(scheme, "weight_block_size").is_null())
    expect(scheme["weight_block_size"], "block", Json::array({{128, 128}}));
  if (method == "modelopt")
    expect(get(scheme, "quant_algo"), "algorithm",
           {"NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN"});
  if (method != "compressed-tensors") return;
  expect(get(scheme, "format"), "format",
         {"float-quantized", "naive-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
          "mxfp8-quantized", "pack-quantized", "mixed-precision"});
  for (const Json& group : get(scheme, "config_groups")) {
    const Json weights = get(group, "weights");
    if (weights.is_null()) continue;
    expect(get(weights, "type"), "weight type", {"float", "int"});
    const bool are_integers = weights["type"] == "int";
    expect(get(weights, "group_size"), "group size",
           are_integers ? integer_groups() : Json{nullptr, -1, 16, 32, 128});
    expect(get(weights, "num_bits"), "weight bits", are_integers ? Json::array({4}) : Json{4, 8});
    if (!get(weights, "block_structure").is_null())
      expect(weights["block_structure"], "block", Json::array({{128, 128}}));
  }
  expect(get(get(scheme, "sparsity_config"), "format"), "sparse format", {nullptr, "dense"});
}

/// The file that says how a checkpoint is quantised, and what it says: null for nothing.
std::pair<std::filesystem::path, Json> claimed_scheme(const std::filesystem::path& folder) {
  const Json scheme = get(read_json_object(folder / kModelConfigFile), "quantization_config");
  if (std::error_code ignored; !scheme.is_null() || !exists(folder / kSchemeFile, ignored))
    return {folder / kModelConfigFile, scheme};
  const Json algorithm =
      get(get(read_json_object(folder / kSchemeFile), "quantization"), "quant_algo");
  return {folder / kSchemeFile, {{"quant_method", "modelopt"}, {"quant_algo", algorithm}}};
}

/// The family's name for a tensor, which has {i} for the number of one of its layers.
std::string pattern_of(const std::string& name, const Json& weights, i64 layers) {
  for (size_t at = name.find('.'); at != std::string::npos; at = name.find('.', at + 1)) {
    const i64 index = std::strtol(name.c_str() + at + 1, nullptr, 10);
    const std::string part = fmt::format(".{}.", index);
    if (index < 0 || index >= layers || name.compare(at, part.size(), part) != 0) continue;
    std::string pattern = std::string(name).replace(at, part.size(), ".{i}.");
    if (weights.contains(pattern)) return pattern;
  }
  return name;
}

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

bool claims_quantisation(const std::filesystem::path& folder) {
  return !claimed_scheme(folder).second.is_null();
}

void check_quantisation(const std::filesystem::path& folder, bool quantised) {
  const std::pair<std::filesystem::path, Json> claim = claimed_scheme(folder);
  const Json& scheme = claim.second;
  in_context(claim.first.string(), [&] {
    // BitNet's online mode stores plain weights, and makes them ternary as it runs.
    const bool applies = quantised || get(scheme, "quantization_mode") == "online";
    if (applies && !scheme.is_null()) check_scheme(scheme);
    if (!get(scheme, "transform_config").empty())
      fail("quantisation with a transform_config is not supported");
  });
}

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
