// What a request's settings mean for the choice of each token.
#pragma once

#include "runtime/plan/model.h"
#include "runtime/serve/sequence.h"

namespace mpk {

/// Throws for a bad setting, or unless the prompt fits after `held` tokens. Returns the request
/// with the model's stop tokens among its own.
ServiceRequest checked_request(ServiceRequest request, const ModelLimits& limits,
                               std::span<const int> model_stops, int held = 0);

/// Whether its logits have penalties or biases, which the device finds in a slot of the marks.
bool needs_marks(const Request& request);
/// That slot's contents, for the sequence's next token.
std::vector<float> make_marks(const Sequence& sequence, int vocabulary);
/// How many more tokens the device can choose, and count, before the biases change.
int tokens_under_marks(const Sequence& sequence);

/// Whether the tokens that it may have next depend on those before, so that the host must say.
bool needs_mask(const Request& request);
/// Sets a bit for each that it may have.
void fill_mask(const Sequence& sequence, std::span<u32> mask);

}  // namespace mpk
