#include "runtime/checkpoint/layouts.h"

#include <algorithm>
#include <charconv>

#include "runtime/io/fail.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

using Tensors = std::map<std::string, PiecedTensor>;
using Renaming = std::pair<std::string_view, std::string_view>;

/// Older checkpoints store RoPE's frequencies, which follow from the config.
constexpr std::array<std::string_view, 10> kUnused{".rotary_emb.inv_freq",
                                                   ".input_scale",
                                                   ".input_global_scale",
                                                   "activation_scale",
                                                   ".q_scale",
                                                   ".k_scale",
                                                   ".v_scale",
                                                   ".kv_scale",
                                                   ".k_bias",
                                                   ".v_bias"};
constexpr std::string_view kDivisor = ".weight_global_scale";
constexpr std::string_view kBlocks = "_blocks";
constexpr std::string_view kExperts = ".experts.";
constexpr std::string_view kFused = ".experts.gate_up_proj.";

/// In this order. Fused experts are parameters of their own, with no ".weight".
constexpr std::array<Renaming, 5> kEndings{{{"_packed", ""},
                                            {kBlocks, ""},
                                            {"_scale_inv", "_scale"},
                                            {"_scales", "_scale"},
                                            {kDivisor, ".weight_scale_2"}}};
constexpr std::array<Renaming, 5> kParts{{{".block_sparse_moe.", ".mlp."},
                                          {".w1.", ".gate_proj."},
                                          {".w3.", ".up_proj."},
                                          {".w2.", ".down_proj."},
                                          {"_proj_scale", "_proj.weight_scale"}}};

std::string replaced(std::string name, std::string_view from, std::string_view to) {
  const size_t at = name.rfind(from);
  return at == std::string::npos ? name : name.replace(at, from.size(), to);
}

std::string common_name(std::string name) {
  for (const auto& [from, to] : kEndings)
    name = name.ends_with(from) ? replaced(name, from, to) : name;
  for (const auto& [from, to] : kParts) name = replaced(name, from, to);
  return name.ends_with("_proj") ? name + ".weight" : name;
}

/// Removes the number from the name of one expert's tensor.
std::optional<int> take_expert(std::string& name) {
  const size_t at = name.find(kExperts);
  if (at == std::string::npos) return std::nullopt;
  const char* first = name.data() + at + kExperts.size();
  int expert = 0;
  const auto [end, error] = std::from_chars(first, name.data() + name.size(), expert);
  if (error != std::errc()) return std::nullopt;
  name.erase(at + kExperts.size(), end - first + 1);
  return expert;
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

void add(Tensors& tensors, const std::string& name, PiecedTensor tensor) {
  tensor.info.name = name;
  if (!tensors.emplace(name, std::move(tensor)).second)
    fail("it holds {} in two forms", quote(name));
}

/// Each expert's first half of the rows is its gate's. A scale for a whole expert serves both.
void add_halves(Tensors& tensors, const std::string& name, const HostTensor& fused) {
  const Shape& shape = fused.info.shape;
  const bool shared = shape.size() != 3 || shape[1] == 1;
  if (!shared && shape[1] % 2 != 0)
    fail("tensor {} is {}, which has no two halves", quote(name), to_string(shape));
  for (const int half : {0, 1}) {
    PiecedTensor side{fused.info, {fused}};
    if (!shared) {
      side.info.shape[1] /= 2;
      const TensorInfo piece{name, fused.info.dtype, {shape[1] / 2, shape[2]}};
      side.pieces.clear();
      for (i64 e = 0; e < shape[0]; ++e)
        side.pieces.push_back(
            {piece, {fused.data, fused.data.get() + (2 * e + half) * piece.bytes()}});
    }
    add(tensors, replaced(name, kFused, half == 0 ? ".experts.gate_proj." : ".experts.up_proj."),
        side);
  }
}

PiecedTensor stacked(const std::string& name, const std::map<int, HostTensor>& experts) {
  PiecedTensor stack{experts.begin()->second.info, {}};
  for (const auto& [index, expert] : experts) {
    if (index != std::ssize(stack.pieces))
      fail("expert {} of {} is missing", stack.pieces.size(), quote(name));
    if (expert.info.dtype != stack.info.dtype || expert.info.shape != stack.info.shape) {
      fail("tensor {} is {}, but {} is {}", quote(expert.info.name), type_and_shape(expert.info),
           quote(stack.info.name), type_and_shape(stack.info));
    }
    stack.pieces.push_back(expert);
  }
  Shape& shape = stack.info.shape;
  if (shape == Shape{1}) shape.assign(name.ends_with(kTensorScaleSuffix) ? 0 : 2, 1);
  shape.insert(shape.begin(), std::ssize(experts));
  return stack;
}

/// Blocks of 128 rows must not straddle the gate and the up projection.
void check_fused_blocks(const Tensors& tensors, const std::string& name) {
  const auto codes = tensors.find(replaced(name, kFused, ".experts.up_proj."));
  const auto scales = tensors.find(codes->first + kScalesSuffix);
  if (scales == tensors.end() || codes->second.info.shape.size() != 3 ||
      scales->second.pieces.size() == 1)
    return;
  const i64 rows = codes->second.info.shape[1];
  const bool in_blocks =
      scales->second.info.shape[1] != rows &&
      columns_of(scales->second.info) == ceil_div(columns_of(codes->second.info), 128);
  if (in_blocks && rows % 128 != 0) {
    fail("{} has halves of {} rows, which are not whole blocks of its scales", quote(name), rows);
  }
}

}  // namespace

HostTensor PiecedTensor::read() const {
  if (pieces.size() == 1) return {info, pieces[0].data};
  const std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(info.bytes());
  for (char* next = data.get(); const HostTensor& piece : pieces)
    next = std::ranges::copy(piece.bytes(), next).out;
  return {info, data};
}

Tensors in_common_form(const TensorFiles& files) {
  Tensors tensors;
  std::map<std::string, std::map<int, HostTensor>> stacks;
  std::vector<std::string> fused;
  for (const auto& [stored, file] : files) {
    if (std::ranges::any_of(kUnused, [&](std::string_view end) { return stored.ends_with(end); }))
      continue;
    std::string name = common_name(stored);
    const bool is_scale = name.ends_with(kScalesSuffix);
    HostTensor tensor = typed(*file, stored, is_scale);
    if (stored.ends_with(kDivisor)) tensor = reciprocals(tensor);
    if (is_scale && tensor.info.shape.size() == 1 && tensor.info.elements() > 1)
      tensor.info.shape.push_back(1);
    if (const std::optional<int> expert = take_expert(name)) {
      stacks[name][*expert] = tensor;
    } else if (name.find(kFused) != std::string::npos) {
      add_halves(tensors, fused.emplace_back(name), tensor);
    } else {
      add(tensors, name, {tensor.info, {tensor}});
    }
  }
  for (const auto& [name, experts] : stacks) add(tensors, name, stacked(name, experts));
  for (const std::string& name : fused) check_fused_blocks(tensors, name);
  return tensors;
}

}  // namespace mpk
