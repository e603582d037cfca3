#include "runtime/checkpoint/adapter.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "runtime/checkpoint/adapter_config.h"
#include "runtime/device/threads.h"
#include "runtime/io/fail.h"
#include "runtime/io/scaled.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
constexpr std::string_view kLoraMark = ".lora_";

/// A module's tensors, by what follows kLoraMark in their names, without ".weight".
using LoraTensors = std::map<std::string, HostTensor>;

/// weight + scaling · left · right. With DoRA, each row of that is then brought to its length.
struct LowRankUpdate {
  HostTensor left, right;
  bool transposed;  ///< An embedding's two matrices are stored so.
  double scaling;
  std::optional<HostTensor> lengths;
};

std::vector<float> floats_of(const HostTensor& tensor, bool transposed) {
  const i64 rows = rows_of(tensor.info);
  const i64 columns = columns_of(tensor.info);
  std::vector<float> values(rows * columns);
  for (i64 i = 0; i < rows * columns; ++i) {
    values[transposed ? i % columns * rows + i / columns : i] =
        get_element(tensor.info.dtype, tensor.data.get(), i);
  }
  return values;
}

std::shared_ptr<const char[]> updated(const ScaledTensor& weight, const LowRankUpdate& update,
                                      const TensorInfo& result) {
  const std::vector<float> left = floats_of(update.left, update.transposed);
  const std::vector<float> right = floats_of(update.right, update.transposed);
  const i64 columns = columns_of(result);
  const i64 rank = std::ssize(right) / columns;
  std::shared_ptr<char[]> data = std::make_unique_for_overwrite<char[]>(result.bytes());
  parallel_for(rows_of(result), 64, [&](i64 begin, i64 end) {
    std::vector<double> base(columns);
    std::vector<float> sums;
    for (i64 row = begin; row < end; ++row) {
      weight.read(row, 0, base);
      sums.assign(base.begin(), base.end());
      for (i64 k = 0; k < rank; ++k) {
        const auto factor = static_cast<float>(update.scaling * left[row * rank + k]);
        for (i64 c = 0; c < columns; ++c) sums[c] += factor * right[k * columns + c];
      }
      if (update.lengths) {
        const double factor =
            get_element(update.lengths->info.dtype, update.lengths->data.get(), row) /
            std::sqrt(std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0));
        for (float& sum : sums) sum = static_cast<float>(sum * factor);
      }
      set_elements(result.dtype, data.get() + row * row_bytes(result), 0, sums);
    }
  });
  return data;
}

LowRankUpdate read_update(const std::string& module, LoraTensors parts, const TensorInfo& weight,
                          const AdapterConfig& config) {
  if (!config.targets(module))
    fail(R"(it is left out by "target_modules", "exclude_modules" or "layers_to_transform")");
  const double given_rank = config.rank(module);
  if (given_rank < 1 || given_rank > kMaxSize) fail("its rank is {}", given_rank);
  const auto take = [&](const char* part, const Shape& shape) {
    const auto found = parts.extract(part);
    if (!found) fail("its lora_{} is missing", part);
    const TensorInfo& info = found.mapped().info;
    if (!is_float(info.dtype) || info.shape != shape) {
      fail("its lora_{} is {}, but its rank and its base ask for floats of shape {}", part,
           type_and_shape(info), to_string(shape));
    }
    return found.mapped();
  };
  const auto rank = static_cast<i64>(given_rank);
  const i64 rows = weight.shape[0];
  const i64 columns = weight.shape[1];
  const bool embeds = parts.contains("embedding_A");
  if (embeds && config.uses_dora()) fail("\"use_dora\" is not supported for an embedding");
  LowRankUpdate update{embeds ? take("embedding_A", {rank, rows}) : take("B", {rows, rank}),
                       embeds ? take("embedding_B", {columns, rank}) : take("A", {rank, columns}),
                       embeds, config.scaling(module), std::nullopt};
  if (config.uses_dora()) update.lengths = take("magnitude_vector", {rows});
  if (!parts.empty()) fail("tensor {} is unexpected", quote(parts.begin()->second.info.name));
  return update;
}

/// Takes the companions of a matrix's codes out of `tensors`, and returns what reads them all.
std::function<ScaledTensor()> take_quantised(const LazyTensor& codes, LazyTensors& tensors) {
  const TensorInfo& info = codes.info;
  LazyTensors own;
  for (const Companion& companion : kCompanions) {
    if (const auto found = tensors.extract(info.name + companion.suffix))
      own[companion.suffix] = found.mapped();
  }
  const auto fits = [&](const LazyTensors::value_type& entry) {
    const TensorInfo& other = entry.second.info;
    if (entry.first == kOrderSuffix)
      return other.dtype == DType::i32 && other.shape == Shape{columns_of(info)};
    return other.dtype != DType::i32 && scale_block(info.shape, other.shape);
  };
  if (!is_narrow(info.dtype) || own.empty() || !std::ranges::all_of(own, fits))
    fail("its base is {}, and has no scales that fit it", type_and_shape(info));
  return [codes, own] {
    ScaledTensor weight(codes.read());
    for (const auto& [suffix, tensor] : own) {
      if (suffix == kOrderSuffix) {
        weight.arrange_by(tensor.read());
      } else if (suffix == kZeroPointsSuffix) {
        weight.shift_by(tensor.read());
      } else {
        weight.scale_by(tensor.read());
      }
    }
    return weight;
  };
}

void merge_module(const std::string& module, const LoraTensors& parts, const AdapterConfig& config,
                  const LoadSettings& settings, LazyTensors& tensors) {
  const auto found = tensors.find(settings.name_of(module + ".weight").value_or(""));
  if (found == tensors.end() || found->second.info.shape.size() != 2)
    fail("the base has no such matrix");
  const LazyTensor base = found->second;
  const LowRankUpdate update = read_update(module, parts, base.info, config);
  TensorInfo result = base.info;
  std::function<ScaledTensor()> read = [base] { return ScaledTensor(base.read()); };
  if (!is_float(result.dtype)) {
    read = take_quantised(base, tensors);
    result.dtype = DType::bf16;
  }
  found->second = {result, [read, update, result] { return updated(read(), update, result); }};
  if (is_float(base.info.dtype)) found->second.peek = base.peek;
}

/// Without the part that one of PEFT's wrappers adds to it.
std::string unwrapped_name(std::string name) {
  for (const std::string_view wrapper : {".base_layer.", ".modules_to_save."}) {
    if (const size_t at = name.find(wrapper); at != std::string::npos)
      name.replace(at, wrapper.size(), ".");
  }
  return name;
}

/// The outermost module in a name, below any "model".
std::string part_named(const std::string& name) {
  const size_t begin = name.starts_with("model.") ? name.find('.') + 1 : 0;
  return name.substr(begin, name.find('.', begin) - begin);
}

/// Two tied tensors are one parameter. So one that the adapter replaces changes the other too,
/// unless it belongs to a copy of its module.
void share_tied_replacements(const LoadSettings& settings, const AdapterConfig& config,
                             const LazyTensors& base, LazyTensors& replacements) {
  for (const TensorRule& rule : settings.rules) {
    if (rule.kind != TensorRule::tie || !base.contains(rule.from)) continue;
    for (const auto& [one, other] : {std::pair{rule.from, rule.to[0]}, {rule.to[0], rule.from}}) {
      if (replacements.contains(one) && !replacements.contains(other) &&
          !config.copies(one.substr(0, one.rfind('.'))) &&
          base.at(one).read() == base.at(other).read())
        add_tensor(replacements, other, replacements.at(one));
    }
  }
}

}  // namespace

void merge_adapter(const std::filesystem::path& folder, const LoadSettings& settings, bool tied,
                   const TensorFiles& base, LazyTensors& tensors) {
  const AdapterConfig config(folder / kAdapterConfigFile);
  const Safetensors file = open_adapter(folder);
  std::map<std::string, LoraTensors> modules;
  LazyTensors replacements;  // Whole tensors: trained biases, norms or embeddings.
  for (const std::string& stored : file.names()) {
    const std::string name =
        stored.substr(stored.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0);
    const std::optional<std::string> in_base = settings.name_of(unwrapped_name(name));
    if (const size_t at = name.find(kLoraMark); at != std::string::npos) {
      const std::string part = name.substr(at + kLoraMark.size());
      modules[name.substr(0, at)][part.substr(0, part.rfind(".weight"))] = file.tensor(stored);
    } else if (in_base && name.find(".original_module.") == std::string::npos) {
      LazyTensor& replacement = replacements[*in_base] = LazyTensor::of(file.tensor(stored));
      replacement.info.name = *in_base;
    }
  }
  if (tied) share_tied_replacements(settings, config, tensors, replacements);
  for (const auto& [name, replacement] : replacements) {
    for (const Companion& companion : kCompanions) {
      if (is_float(replacement.info.dtype)) tensors.erase(name + companion.suffix);
    }
    tensors[name] = replacement;
  }
  std::set<std::string> parts;
  for (const auto& [stored, unused] : base) parts.insert(part_named(stored));
  // Such as a vision tower's.
  std::erase_if(modules, [&](const auto& entry) {
    return !settings.name_of(entry.first + ".weight") && parts.contains(part_named(entry.first));
  });
  for (const auto& entry : modules) {
    in_context(fmt::format("{}: the adapter of {}", folder.string(), quote(entry.first)),
               [&] { merge_module(entry.first, entry.second, config, settings, tensors); });
  }
}

}  // namespace mpk
