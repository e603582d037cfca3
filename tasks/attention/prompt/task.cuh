// Prompt attention, as each kind of warp runs it.
#pragma once

#include "tasks/attention/prompt/loader.cuh"
#include "tasks/attention/prompt/math.cuh"
#include "tasks/attention/prompt/stager.cuh"

namespace mpk::prompt {

template <Config C, Variant V>
struct Task {
  static MPK_DEVICE void expand(Loader<C>& loader, Descriptor& task) {
    ItemLoader<C, V>::run(loader, task);
  }

  static MPK_DEVICE void stage(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    Stager<C, V>::run(pipe, task, me);
  }

  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    Math<C, V>(pipe, task, me).run();
  }
};

}  // namespace mpk::prompt
