// The way from a graph to a table. Each pass takes one plain value to the next, without a GPU.
#pragma once

#include "compiler/lower/builder.h"
#include "compiler/lower/work.h"

namespace mpk {

struct Fused {
  std::vector<Value> values;  ///< The graph's, then those that lowering added.
  std::vector<ValueId> outputs;
  std::vector<Wave> waves;
};

/// Lowers each layer, drops work that nothing reads, and merges independent work into waves.
Fused fuse(const Graph& graph);

/// Cuts each wave into tasks.
Tiled tile(const Graph& graph, const Fused& fused, const Machine& machine);

struct Placed {
  Table table;
  double estimate_us;
};

/// Gives each task to the worker that is free first.
Placed place(Tiled tiled);

/// Lets activations whose lives do not overlap share a buffer.
Table plan_memory(Table table);

/// Orders every hazard, those of shared buffers included, with at most one wait for each task.
Table derive_events(Table table);

/// Divides the rung's shared memory: the ring gets all that the tasks leave.
Config configure(const Table& table, const Rung& rung);

}  // namespace mpk
