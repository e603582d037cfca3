// Makes the matrices of a family's graph narrow.
#pragma once

#include "runtime/checkpoint/checkpoint.h"
#include "runtime/io/json.h"

namespace mpk {

/// Declares each matrix that the checkpoint holds narrow as it is there, with its scales. So the
/// layers that its quantiser left alone stay as they are.
void declare_stored(const Checkpoint& checkpoint, Json& graph);

/// Declares the matrices inside the repeat, as a mode of --quantize has them. It leaves out the few
/// rows that steer the others: routers, a delta net's rates and gates of one row.
/// The dim "quantize_only_experts" leaves out all but the experts.
void declare_quantised(const std::string& name, Json& graph);

}  // namespace mpk
