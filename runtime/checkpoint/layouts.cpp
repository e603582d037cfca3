#include "runtime/checkpoint/layouts.h"

#include <algorithm>

#include "runtime/checkpoint/integers.h"
#include "runtime/checkpoint/transforms.h"
#include "runtime/io/fail.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr auto kUnusedEndings = std::to_array<std::string_view>(
    {".input_scale", ".input_scale_ub", ".input_global_scale", "activation_scale", ".q_scale",
     ".k_scale", ".v_scale", ".kv_scale", ".k_bias", ".v_bias"});
constexpr std::string_view kDivisor = ".weight_global_scale";
constexpr std::string_view kBlocks = "_blocks";
constexpr auto kEndings = std::to_array<Renaming>({{"_packed", ""},
                                                   {kBlocks, ""},
                                                   {"_scale_inv", "_scale"},
                                                   {"_scales", "_scale"},
                                                   {kDivisor, ".weight_scale_2"}});

std::string with_common_ending(std::string name) {
  for (const auto& [from, to] : kEndings) {
    if (name.ends_with(from)) name.replace(name.size() - from.size(), from.size(), to);
  }
  return name;
}

/// Plain bytes are E8M0 scales, or else pairs of FP4 codes.
HostTensor typed(const Safetensors& file, const std::string& name, bool is_scale) {
  TensorInfo info{name, is_scale ? DType::ue8m0 : DType::fp4_e2m1, file.shape_of_bytes(name)};
  Shape& shape = info.shape;
  if (shape.empty()) return file.tensor(name);
  in_context("tensor " + quote(name), [&] { check_size(info); });
  if (name.ends_with(kBlocks) && shape.size() > 1) {
    shape.end()[-2] *= shape.back();
    shape.pop_back();
  }
  if (!is_scale) shape.back() *= 2;
  return file.tensor(name, info);
}

HostTensor reciprocals(const HostTensor& tensor) {
  const TensorInfo info{tensor.info.name, DType::f32, tensor.info.shape};
  if (tensor.info != info)
    fail("tensor {} is {}, not f32", quote(info.name), to_string(tensor.info.dtype));
  const std::shared_ptr<char[]> data = std::make_unique<char[]>(info.bytes());
  for (i64 i = 0; i < static_cast<i64>(info.elements()); ++i) {
    set_element(DType::f32, data.get(), i, 1 / get_element(DType::f32, tensor.data.get(), i));
  }
  return {info, data};
}

}  // namespace

LazyTensor LazyTensor::of(const HostTensor& tensor) {
  return {tensor.info, [data = tensor.data] { return data; },
          [tensor](i64 i) { return get_element(tensor.info.dtype, tensor.data.get(), i); }};
}

void add_tensor(LazyTensors& tensors, const std::string& name, LazyTensor tensor) {
  tensor.info.name = name;
  if (!tensors.emplace(name, std::move(tensor)).second)
    fail("it holds {} in two forms", quote(name));
}

bool is_companion(const LazyTensors& tensors, const std::string& name) {
  return std::ranges::any_of(kCompanions, [&](const Companion& companion) {
    return name.ends_with(companion.suffix) &&
           tensors.contains(name.substr(0, name.rfind(companion.suffix)));
  });
}

LazyTensors in_common_form(TensorFiles files, const Json& scheme, const LoadSettings& settings) {
  LazyTensors tensors = take_integer_matrices(files, scheme, settings);
  for (const auto& entry : files) {
    const std::string& stored = entry.first;
    const auto ends = [&](std::string_view ending) { return stored.ends_with(ending); };
    const std::optional<std::string> name = settings.name_of(with_common_ending(stored));
    if (!name || std::ranges::any_of(kUnusedEndings, ends)) continue;
    const HostTensor tensor = settings.has_rule(TensorRule::id_offsets, *name)
                                  ? entry.second->integers_as_floats(stored)
                                  : typed(*entry.second, stored, name->ends_with(kScalesSuffix));
    add_tensor(tensors, *name,
               settings.has_rule(TensorRule::transpose, stored)
                   ? transposed(tensor)
                   : LazyTensor::of(ends(kDivisor) ? reciprocals(tensor) : tensor));
  }
  for (auto& [name, tensor] : tensors) {
    Shape& shape = tensor.info.shape;
    if (name.ends_with(kScalesSuffix) && is_companion(tensors, name) && shape.size() == 1 &&
        shape[0] > 1)
      shape.push_back(1);
  }
  return tensors;
}

}  // namespace mpk
