// The way from a graph to a table. Each pass takes one plain value to the next, without a GPU.
#pragma once

#include <optional>

#include "compiler/lower/builder.h"
#include "compiler/lower/work.h"

namespace mpk {

struct Fused {
  std::vector<Value> values;  ///< The graph's, then those that lowering added.
  std::vector<ValueId> outputs;
  std::vector<Wave> waves;
};

/// Lowers each layer, drops work that nothing reads, and merges independent work into waves.
Fused fuse(const Graph& graph, const Machine& machine);

/// Cuts each wave into tasks.
Tiled tile(const Graph& graph, const Fused& fused, Machine machine);

/// Lets tasks poll their inputs where that pays, and empties those mailboxes at the table's end.
Tiled open_mailboxes(Tiled tiled);

struct Placed {
  Table table;
  double estimate_us;
  bool wide = false;       ///< See Config::wide.
  double few_rows_us = 0;  ///< Of a wide table's time, in operations whose rows a narrow one suits.
};

/// Gives each task to the worker that is free first.
Placed place(Tiled tiled);

/// Those three for a wide worker, if the graph has many rows and that can run all of its tasks.
std::optional<Placed> place_wide(const Graph& graph, Machine machine);

/// Those three for the shape of worker that the cost model prefers.
Placed place_fastest(const Graph& graph, const Machine& machine);

/// Lets activations whose lives do not overlap share a buffer.
Table plan_memory(Table table);

/// Orders every hazard, those of shared buffers included, with at most one wait for each task.
Table derive_events(Table table);

/// Divides the rung's shared memory: the ring gets all that the tasks leave.
Config configure(const Table& table, const Rung& rung, bool wide);

}  // namespace mpk
