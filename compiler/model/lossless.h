// Chooses the matrices of a model that are packed in 12 bits a value.
#pragma once

#include "compiler/graph/graph.h"
#include "runtime/checkpoint/checkpoint.h"

namespace mpk {

/// Whether a model's products gain more by a quarter fewer bytes than restoring those costs them.
bool packing_pays(const Graph& graph);

/// Marks each matrix among a graph's `weights` as lossless, unless it says otherwise itself.
void declare_lossless(Json& weights);

/// Takes that mark from each matrix of which a sample packs badly. This is only for speed: what
/// the sample misses is still exact.
void keep_bad_matrices_plain(const Checkpoint& checkpoint, Json& graph);

}  // namespace mpk
