// What generation must do, on the host executor and on the GPU alike.
#pragma once

#include "mpk/compiler.h"
#include "mpk/executor.h"

namespace mpk::test {

/// Logits, chat turns, independence within a batch, seeds, EOS, cancelling, and errors that leave
/// other sequences alone.
void check_generation(CompileOptions options, Device device);

}  // namespace mpk::test
