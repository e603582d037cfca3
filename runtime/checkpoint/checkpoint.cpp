#include "runtime/checkpoint/checkpoint.h"

#include <algorithm>
#include <set>

#include "runtime/checkpoint/quantise.h"
#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "runtime/io/json.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";
constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

/// A broken link counts, so that reading it gives the error.
bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

HostTensor converted(const HostTensor& tensor, const TensorInfo& wanted) {
  if (tensor.info.dtype == wanted.dtype) return tensor;
  const std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(wanted.bytes());
  parallel_for(static_cast<i64>(wanted.elements()), 1 << 18, [&](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) {
      set_element(wanted.dtype, data.get(), i,
                  get_element(tensor.info.dtype, tensor.data.get(), i));
    }
  });
  return {wanted, data};
}

TensorFiles open_files(const fs::path& folder) {
  TensorFiles files;
  if (is_there(folder / kSingleFile)) {  // As transformers prefers it.
    const auto file = std::make_shared<Safetensors>(folder / kSingleFile);
    for (const std::string& name : file->names()) files[name] = file;
    return files;
  }
  const fs::path index = folder / kIndexFile;
  const Json map = read_json_object(index).value("weight_map", Json());
  if (!map.is_object()) fail("{}: it has no \"weight_map\"", index.string());
  TensorFiles shards;
  for (const auto& [name, file] : map.items()) {
    if (!file.is_string()) fail("{}: tensor {} has no file name", index.string(), quote(name));
    std::shared_ptr<const Safetensors>& shard = shards[file];
    if (!shard) shard = std::make_shared<Safetensors>(folder / file.get<std::string>());
    files[name] = shard;
  }
  return files;
}

/// Gives a plan's weights from a checkpoint.
class Weights {
 public:
  Weights(const fs::path& folder, const std::vector<TensorInfo>& weights) : checkpoint_(folder) {
    std::map<std::string, TensorInfo> stored;
    for (const TensorInfo& weight : weights) stored[weight.name] = weight;
    for (const TensorInfo& codes : weights) {
      const auto scales = stored.find(codes.name + kScalesSuffix);
      if (scales == stored.end() || !is_float(checkpoint_.info(codes.name).dtype)) continue;
      QuantisedForm form{codes, stored.extract(scales).mapped(), std::nullopt};
      if (auto whole = stored.extract(codes.name + kTensorScaleSuffix))
        form.tensor_scale = whole.mapped();
      if (scale_block(codes.shape, form.scales.shape).value_or(ScaleBlock{}).rows != 1 &&
          rows_of(codes) > 1) {
        fail("{}: the plan was compiled for a checkpoint in which {} is quantised", folder.string(),
             quote(codes.name));
      }
      stored[codes.name].dtype = DType::f32;
      for (const char* suffix : {"", kScalesSuffix, kTensorScaleSuffix})
        forms_[codes.name + suffix] = form;
    }
    std::vector<TensorInfo> expected;
    for (const TensorInfo& weight : weights) {
      if (stored.contains(weight.name)) expected.push_back(stored[weight.name]);
    }
    checkpoint_.check_holds(expected);
  }

  HostTensor operator()(const TensorInfo& weight) {
    const auto form = forms_.find(weight.name);
    if (form == forms_.end()) return converted(checkpoint_.tensor(weight.name), weight);
    // A plan lists a matrix and its scales together.
    const TensorInfo& codes = form->second.codes;
    if (latest_.empty() || latest_[0].info != codes)
      latest_ = quantise(checkpoint_.tensor(codes.name), form->second);
    return *std::ranges::find(latest_, weight, &HostTensor::info);
  }

 private:
  Checkpoint checkpoint_;
  std::map<std::string, QuantisedForm> forms_;  ///< By each of their tensors.
  std::vector<HostTensor> latest_;
};

}  // namespace

bool Checkpoint::exists(const fs::path& folder) {
  return is_there(folder / kSingleFile) || is_there(folder / kIndexFile);
}

std::vector<fs::path> Checkpoint::files(const fs::path& folder) {
  std::vector<fs::path> files{folder / kConfigFile, folder / kGenerationFile, folder / kIndexFile,
                              folder / kSingleFile, folder / kSchemeFile};
  if (is_there(folder / kIndexFile) && !is_there(folder / kSingleFile)) {
    for (const Json& file : read_json_object(folder / kIndexFile).value("weight_map", Json())) {
      if (file.is_string()) files.push_back(folder / file.get<std::string>());
    }
  }
  return files;
}

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder.string()) {
  if (!exists(folder)) {
    fail("{} has no weights: it has neither {} nor {}", folder_, kSingleFile, kIndexFile);
  }
  const TensorFiles files = open_files(folder);
  tensors_ = in_context(folder_, [&] { return in_common_form(files); });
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
  for (const auto& [name, pieces] : tensors_) {
    if (expected.contains(name)) continue;
    if (name == kHeadName && tensor(name) == tensor(kEmbeddingName)) continue;
    fail("{}: tensor {} is unexpected: the model's config has no use for it", folder_, quote(name));
  }
}

fs::path base_folder(const fs::path& folder, const fs::path& /*base*/) { return folder; }

WeightSource checkpoint_weights(const fs::path& folder, const fs::path& /*base*/,
                                std::string_view settings, const std::vector<TensorInfo>& weights) {
  const Json config = read_json_object(folder / kConfigFile);
  const Json expected = parse_json(settings);
  for (const auto& [key, value] : expected.items()) {
    if (config.value(key, Json()) != value) {
      fail("{}: its {} is not that of the model which the plan was compiled for",
           (folder / kConfigFile).string(), quote(key));
    }
  }
  return Weights(folder, weights);
}

}  // namespace mpk
