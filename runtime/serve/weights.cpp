#include "runtime/serve/weights.h"

#include <cmath>
#include <string_view>
#include <vector>

#include "runtime/io/fail.h"
#include "tasks/formats/numbers.h"

namespace mpk {
namespace {

/// As the drafter's checkpoint names it.
TensorInfo unscoped(TensorInfo weight) {
  weight.name.erase(0, std::string_view(kDraftScope).size());
  return weight;
}

void check_id_offsets(const HostTensor& offsets, int vocabulary) {
  for (i64 i = 0; i < columns_of(offsets.info); ++i) {
    const double id = static_cast<double>(i) + get_element(DType::f32, offsets.data.get(), i);
    if (std::isnan(id) || id < 0 || id >= vocabulary) {
      fail("entry {} of tensor {} leads to the id {}, outside the vocabulary of {}", i,
           quote(offsets.info.name), id, vocabulary);
    }
  }
}

WeightSource drafter_weights(const Model& model, const std::string& folder) {
  std::vector<TensorInfo> weights;
  for (const TensorInfo& weight :
       model.tables[model.find_table(TableRole::verify, 1)].plan.weights()) {
    if (weight.name.starts_with(kDraftScope)) weights.push_back(unscoped(weight));
  }
  const std::string settings = to_text(parse_json(model.settings).value(kDraftSettings, Json()));
  const WeightSource source = checkpoint_weights(folder, {}, settings, weights);
  for (const TensorRule& rule : LoadSettings(settings).rules) {
    for (const TensorInfo& weight : weights) {
      if (rule.kind == TensorRule::id_offsets && rule.match(weight.name) &&
          weight.dtype == DType::f32)
        in_context(folder, [&] { check_id_offsets(source(weight), model.limits.vocabulary); });
    }
  }
  return [source](const TensorInfo& weight) {
    HostTensor tensor = source(unscoped(weight));
    tensor.info.name = weight.name;
    return tensor;
  };
}

}  // namespace

void check_drafter(const ModelLimits& limits, const std::string& draft) {
  const char* own = limits.looks_up ? "lookup" : limits.has_mtp ? "mtp" : "none";
  const bool has_folder = limits.has_drafter() && !limits.has_mtp;
  if (draft.empty() || (has_folder ? names_folder(draft) : draft == own)) return;
  fail("the plan was compiled with {}, and not with the drafter {}",
       has_folder ? "a drafter's folder" : "the drafter " + quote(own), quote(draft));
}

WeightSource model_weights(const Plan& plan, const std::filesystem::path& folder,
                           const GeneratorOptions& options) {
  const Model& model = Model::of(plan);
  check_drafter(model.limits, options.draft);
  std::vector<TensorInfo> weights = plan.weights();
  const auto is_drafters = [](const TensorInfo& weight) {
    return weight.name.starts_with(kDraftScope);
  };
  if (model.limits.has_drafter()) std::erase_if(weights, is_drafters);
  WeightSource target = checkpoint_weights(folder, options.base, model.settings, weights);
  if (!model.limits.has_drafter()) return target;
  const std::string draft =
      model.limits.has_mtp ? base_folder(folder, options.base).string() : options.draft;
  if (draft.empty())
    fail("the plan was compiled with a drafter, so give that one's folder too, as draft");
  const auto open = [&] { return drafter_weights(model, draft); };
  const WeightSource drafter =
      model.limits.has_mtp ? in_context("the MTP head, which the draft lookup does without", open)
                           : open();
  return [=](const TensorInfo& weight) { return (is_drafters(weight) ? drafter : target)(weight); };
}

}  // namespace mpk
