// The one place that knows what a compute capability means.
#pragma once

#include <span>
#include <string_view>

#include "tasks/pipeline/config.h"

namespace mpk {

struct Rung {
  int cc;
  std::string_view target;  ///< NVRTC's name for it.
  int shared_bytes;         ///< The most that one block can have, static and dynamic together.
  TaskSet task_set;
  bool bulk_copy;
  NarrowMma narrow_mma;
  /// Of a typical card: the default where no GPU is present, and the cost model's memory speed.
  int sms, gigabytes_per_second;
  /// Weight bytes in a stage: large enough to hide a stage's barriers, small enough that the cap
  /// on bytes in flight covers several.
  int stage_weight_bytes;
  /// Just over what the full bandwidth needs.
  int bytes_in_flight;
  /// Config::easing for a plan whose average operation fills the ring once. It is 0 where the ring
  /// is too small to spare any of the stream, and on GPUs where it was not measured.
  int easing;
};

std::span<const Rung> ladder();

/// An exact match, or an InputError that lists the rungs.
const Rung& find_rung(int cc);

/// Throws unless a GPU of rung `gpu` can run the tasks and shared-memory budget of `rung`.
void check_can_rehearse(const Rung& rung, const Rung& gpu);

std::string_view to_string(TaskSet set);

}  // namespace mpk
