#include "runtime/checkpoint/checkpoint.h"

#include <algorithm>
#include <set>

#include "runtime/checkpoint/adapter.h"
#include "runtime/checkpoint/quantised_form.h"
#include "runtime/checkpoint/transforms.h"
#include "runtime/io/convert.h"
#include "runtime/io/fail.h"
#include "tasks/formats/quantise_job.h"

namespace mpk {
namespace {

namespace fs = std::filesystem;

Json config_in(const fs::path& folder, const LoadSettings& settings) {
  return effective_config(read_json_object(folder / kModelConfigFile), settings.config_section,
                          settings.defaults);
}

bool is_all_zero(const HostTensor& tensor) {
  return std::ranges::all_of(tensor.bytes(), [](char byte) { return byte == 0; });
}

/// What a checkpoint must hold for these weights: floats alone for a matrix that is to be
/// quantised.
std::vector<TensorInfo> stored_weights(const fs::path& folder, const Checkpoint& checkpoint,
                                       const std::vector<TensorInfo>& weights) {
  const std::map<std::string, QuantisedForm> forms = quantised_forms(weights);
  std::vector<TensorInfo> stored;
  for (const TensorInfo& weight : weights) {
    const auto form = forms.find(weight.name);
    if (form == forms.end() || !is_float(checkpoint.info(form->second.codes.name).dtype)) {
      stored.push_back(weight);
    } else if (weight == form->second.codes) {
      const ScaleBlock block =
          scale_block(weight.shape, form->second.scales.shape).value_or(ScaleBlock{});
      const bool lacks_groups = weight.dtype == DType::int4 && block.columns == 0 &&
                                columns_of(weight) > QuantiseJob::kPiece;
      if ((block.rows != 1 && rows_of(weight) > 1) || lacks_groups) {
        fail("{}: the plan was compiled for a checkpoint in which {} is quantised", folder.string(),
             quote(weight.name));
      }
      stored.push_back({weight.name, DType::f32, weight.shape});
    }
  }
  return stored;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder, const fs::path& base, const LoadSettings& settings)
    : folder_(folder.string()) {
  const fs::path source = base_folder(folder, base);
  const TensorFiles files = open_weights(source);
  const Json scheme = quantization_config(source);
  tensors_ = in_context(source.string(), [&] { return in_common_form(files, scheme, settings); });
  size_t halves = 0;
  size_t floats = 0;
  for (const auto& [name, stored] : tensors_) {
    const DType type = stored.info.dtype;
    quantised_ = quantised_ || !is_float(type) || is_companion(tensors_, name);
    if (is_float(type)) floats += stored.info.elements();
    if (type == DType::f16) halves += stored.info.elements();
  }
  f16_ = 2 * halves > floats;

  for (const TensorRule& rule : settings.rules) {
    if (rule.kind == TensorRule::tie) ties_[rule.from] = rule.to[0];
  }
  tied_ = is_true(config_in(source, settings)["tie_word_embeddings"]);
  if (tied_) tie_tensors(settings.rules, tensors_);
  if (settings.takes_adapter && has_adapter(folder))
    merge_adapter(folder, settings, tied_, files, tensors_);
  in_context(folder_, [&] {
    stack_tensors(settings.rules, tensors_);
    split_tensors(settings.rules, tensors_);
  });
}

bool Checkpoint::are_equal(const std::string& one, const std::string& other) const {
  const HostTensor first = tensor(one);
  const HostTensor second = tensor(other);
  return first.data == second.data || first == second;
}

bool Checkpoint::tied_tensors_differ() const {
  return tied_ && std::ranges::any_of(ties_, [&](const auto& tie) {
           return has(tie.first) && !are_equal(tie.first, tie.second);
         });
}

const TensorInfo& Checkpoint::info(const std::string& name) const {
  if (!has(name)) fail("{}: tensor {} is missing", folder_, quote(name));
  return tensors_.at(name).info;
}

HostTensor Checkpoint::tensor(const std::string& name) const {
  return tensors_.at(info(name).name).read();
}

void Checkpoint::check_holds(const std::vector<TensorInfo>& weights) const {
  std::set<std::string> expected;
  for (const TensorInfo& weight : weights) {
    const TensorInfo& found = info(weight.name);
    if (found.shape != weight.shape ||
        (is_float(weight.dtype) ? !is_float(found.dtype) : found.dtype != weight.dtype)) {
      fail("{}: tensor {} is {}, but the model's config asks for {} of shape {}", folder_,
           quote(weight.name), type_and_shape(found),
           is_float(weight.dtype) ? "16- or 32-bit floats" : to_string(weight.dtype),
           to_string(weight.shape));
    }
    expected.insert(weight.name);
  }
  for (const auto& [name, stored] : tensors_) {
    if (expected.contains(name)) continue;
    // AutoGPTQ gave each layer a bias.
    if (quantised_ && name.ends_with(".bias") && is_all_zero(stored.read())) continue;
    if (!ties_.contains(name))
      fail("{}: tensor {} is unexpected: the model's config has no use for it", folder_,
           quote(name));
    if (!are_equal(name, ties_.at(name))) {
      fail("{}: tensor {} differs from {}, but the plan was compiled for a model that ties them",
           folder_, quote(name), quote(ties_.at(name)));
    }
  }
}

WeightSource checkpoint_weights(const fs::path& folder, const fs::path& base,
                                std::string_view settings, const std::vector<TensorInfo>& weights) {
  const LoadSettings loading(settings);
  const fs::path source = base_folder(folder, base);
  const Json config = config_in(source, loading);
  for (const auto& [key, value] : loading.shared.items()) {
    if (config.value(key, Json()) != value) {
      fail("{}: its {} is not that of the model which the plan was compiled for",
           (source / kModelConfigFile).string(), quote(key));
    }
  }
  Checkpoint checkpoint(folder, base, loading);
  checkpoint.check_holds(stored_weights(folder, checkpoint, weights));
  return [checkpoint = std::move(checkpoint)](const TensorInfo& weight) {
    const HostTensor tensor = checkpoint.tensor(weight.name);
    return is_float(weight.dtype) ? converted(tensor, weight) : tensor;
  };
}

}  // namespace mpk
