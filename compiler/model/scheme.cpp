#include "compiler/model/scheme.h"

#include <algorithm>

#include "runtime/checkpoint/folder.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

void expect_one_of(const Json& value, std::string_view what, const Json& supported) {
  if (std::ranges::count(supported, value) > 0) return;
  fail("quantisation with the {} {} is not supported; it must be one of {}", what,
       to_text(value).substr(0, 100), to_text(supported));
}

Json integer_groups() { return {nullptr, -1, 16, 32, 64, 128, 256, 512, 1024}; }

/// AWQ's or GPTQ's. A layer with settings of its own shows them in its tensors' shapes.
void check_integer_scheme(const Json& scheme) {
  expect_one_of(get(scheme, "bits", 4), "weight bits", Json::array({4}));
  expect_one_of(get(scheme, "group_size"), "group size", integer_groups());
  const Json formats = scheme["quant_method"] == "awq" ? Json{nullptr, "gemm", "GEMM"}
                                                       : Json{nullptr, "gptq", "gptq_v2"};
  for (const char* key : {"version", "format", "checkpoint_format"})
    expect_one_of(get(scheme, key), key, formats);
  for (const char* key : {"rotation", "adapter", "is_marlin_format"})
    expect_one_of(get(scheme, key), key, {nullptr, false});
}

void check_scheme(const Json& scheme) {
  const Json method =
      get(scheme, scheme.contains("quant_library") ? "quant_library" : "quant_method");
  expect_one_of(method, "method",
                {"fp8", "fbgemm_fp8", "compressed-tensors", "modelopt", "mxfp4", "awq", "gptq"});
  if (method == "awq" || method == "gptq") check_integer_scheme(scheme);
  if (!get(scheme, "weight_block_size").is_null())
    expect_one_of(scheme["weight_block_size"], "block", Json::array({{128, 128}}));
  if (method == "modelopt")
    expect_one_of(get(scheme, "quant_algo"), "algorithm",
                  {"NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN"});
  if (method != "compressed-tensors") return;
  expect_one_of(get(scheme, "format"), "format",
                {"float-quantized", "naive-quantized", "nvfp4-pack-quantized",
                 "mxfp4-pack-quantized", "mxfp8-quantized", "pack-quantized", "mixed-precision"});
  for (const Json& group : get(scheme, "config_groups")) {
    const Json weights = get(group, "weights");
    if (weights.is_null()) continue;
    expect_one_of(get(weights, "type"), "weight type", {"float", "int"});
    const bool are_integers = weights["type"] == "int";
    expect_one_of(get(weights, "group_size"), "group size",
                  are_integers ? integer_groups() : Json{nullptr, -1, 16, 32, 128});
    expect_one_of(get(weights, "num_bits"), "weight bits",
                  are_integers ? Json::array({4}) : Json{4, 8});
    if (!get(weights, "block_structure").is_null())
      expect_one_of(weights["block_structure"], "block", Json::array({{128, 128}}));
  }
  expect_one_of(get(get(scheme, "sparsity_config"), "format"), "sparse format", {nullptr, "dense"});
}

/// The file that says how a checkpoint is quantised, and what it says: null for nothing.
std::pair<std::filesystem::path, Json> claimed_scheme(const std::filesystem::path& folder) {
  const Json scheme = quantization_config(folder);
  if (std::error_code ignored; !scheme.is_null() || !exists(folder / kSchemeFile, ignored))
    return {folder / kModelConfigFile, scheme};
  const Json algorithm =
      get(get(read_json_object(folder / kSchemeFile), "quantization"), "quant_algo");
  return {folder / kSchemeFile, {{"quant_method", "modelopt"}, {"quant_algo", algorithm}}};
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

}  // namespace mpk
