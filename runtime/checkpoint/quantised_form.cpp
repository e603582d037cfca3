#include "runtime/checkpoint/quantised_form.h"

#include "runtime/checkpoint/layouts.h"

namespace mpk {

std::vector<TensorInfo> QuantisedForm::all_scales() const {
  if (tensor_scale) return {scales, *tensor_scale};
  return {scales};
}

std::map<std::string, QuantisedForm> quantised_forms(const std::vector<TensorInfo>& weights) {
  std::map<std::string, TensorInfo> by_name;
  for (const TensorInfo& weight : weights) by_name[weight.name] = weight;
  std::map<std::string, QuantisedForm> forms;
  for (const TensorInfo& codes : weights) {
    const auto scales = by_name.find(codes.name + kScalesSuffix);
    if (scales == by_name.end() || !is_narrow(codes.dtype)) continue;
    QuantisedForm& form = forms[codes.name] = {codes, scales->second, std::nullopt};
    if (const auto whole = by_name.find(codes.name + kTensorScaleSuffix); whole != by_name.end())
      form.tensor_scale = whole->second;
    for (const TensorInfo& scale : form.all_scales()) forms[scale.name] = form;
  }
  return forms;
}

}  // namespace mpk
