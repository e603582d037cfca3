// What a checkpoint says about its own quantisation.
#pragma once

#include <filesystem>

namespace mpk {

/// Whether its config, or a file beside that, says that a checkpoint is quantised.
bool claims_quantisation(const std::filesystem::path& folder);

/// Throws if the checkpoint claims a scheme that mpk lacks. Unless its tensors are `quantised`, the
/// claim is stale, and only the parts that change more than the weights' format count.
void check_quantisation(const std::filesystem::path& folder, bool quantised);

}  // namespace mpk
