// Merges a LoRA adapter, as PEFT saves it, into its base's weights.
#pragma once

#include "runtime/checkpoint/layouts.h"

namespace mpk {

/// A merged matrix keeps its type, but a quantised one becomes bf16. `tied` says whether the config
/// ties tensors.
void merge_adapter(const std::filesystem::path& folder, const LoadSettings& settings, bool tied,
                   const TensorFiles& base, LazyTensors& tensors);

}  // namespace mpk
