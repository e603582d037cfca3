#pragma once

#include "tasks/pipeline/loader.cuh"

namespace mpk {

/// The loader posts a task in parts, each with a descriptor of its own.
template <Config C>
class Parts {
 public:
  MPK_DEVICE Parts(Loader<C>& loader, Descriptor& task) : loader_(loader), latest_(&task) {
    __syncwarp();
  }

  [[nodiscard]] MPK_DEVICE const Descriptor& latest() const { return *latest_; }

  /// One lane calls `change` with a copy of the part before.
  template <class Change>
  MPK_DEVICE void post(bool goes_on, Change change) {
    if (started_) latest_ = &loader_.repeat_task();
    if (lane_index() == 0) {
      change(*latest_);
      latest_->goes_on = goes_on;
    }
    loader_.post();
    started_ = true;
    finished_ = !goes_on;
  }

  MPK_DEVICE void post_nothing(bool goes_on) {
    post(goes_on, [](Descriptor& part) { part.tile.rows = 0; });
  }

  MPK_DEVICE void finish() {
    if (!finished_) post_nothing(false);
  }

 private:
  Loader<C>& loader_;
  Descriptor* latest_;
  bool started_ = false, finished_ = false;
};

}  // namespace mpk
