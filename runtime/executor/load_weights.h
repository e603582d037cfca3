#pragma once

#include <functional>
#include <optional>

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/executor/session.h"

namespace mpk {

/// Binds all the weights in a session's store, and quantises those that come as floats where the
/// plan has codes. `report` gets the share that is done. `staging_bytes` is as for Quantiser, and
/// by default follows the device's free memory.
void load_weights(Session& session, const WeightSource& source, Stream stream,
                  const std::function<void(double)>& report,
                  std::optional<i64> staging_bytes = std::nullopt);

}  // namespace mpk
