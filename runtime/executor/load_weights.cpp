#include "runtime/executor/load_weights.h"

#include <algorithm>

#include "runtime/executor/quantiser.h"

namespace mpk {
namespace {

/// Enough for each matrix of a model of 8 billion weights.
constexpr i64 kMostQuantiserBytes = i64{128} << 20;

i64 quantiser_bytes(Device device) {
  return std::min(kMostQuantiserBytes, static_cast<i64>(free_bytes(device) / 4));
}

}  // namespace

void load_weights(Session& session, const WeightSource& source, Stream stream,
                  const std::function<void(double)>& report, std::optional<i64> staging_bytes) {
  const std::vector<TensorInfo>& weights = session.store().weights().tensors();
  const std::map<std::string, QuantisedForm> forms = quantised_forms(weights);
  const auto bind = [&](const TensorInfo& weight, const HostTensor& given) {
    session.bind(Buffer::weight, weight, given.data.get(), stream);
  };
  std::optional<Quantiser> quantiser;
  const auto load_narrow = [&](const QuantisedForm& form) {
    const HostTensor given = source(form.codes);
    if (!is_float(given.info.dtype)) {
      bind(form.codes, given);
      for (const TensorInfo& scales : form.all_scales()) bind(scales, source(scales));
      return;
    }
    if (!quantiser) {
      quantiser.emplace(session.device(), session.backend(), stream,
                        staging_bytes.value_or(quantiser_bytes(session.device())));
    }
    const auto bind_codes = [&](const RowRange& codes) {
      session.store().bind_finite_rows(form.codes, codes, session.backend(), stream);
    };
    for (const HostTensor& scales : quantiser->quantise(given, form, bind_codes))
      bind(scales.info, scales);
  };

  size_t total = 0;
  for (const TensorInfo& weight : weights) total += weight.bytes();
  size_t loaded = 0;
  for (const TensorInfo& weight : weights) {
    if (const auto form = forms.find(weight.name); form == forms.end()) {
      bind(weight, source(weight));
    } else if (weight == form->second.codes) {
      load_narrow(form->second);
    }
    loaded += weight.bytes();
    report(static_cast<double>(loaded) / static_cast<double>(total));
  }
}

}  // namespace mpk
