#pragma once

#include "tasks/pipeline/math_only.cuh"
#include "tasks/rowwise/formula/evaluator.cuh"

namespace mpk::formula {

template <Config C, Variant V>
struct Task : MathOnly<C> {
  using Own = Evaluator<C, V.program>;

  static MPK_DEVICE void load(Loader<C>& /*loader*/, const Descriptor& task) {
    Own::prefetch(task);
  }

  static MPK_DEVICE void compute(Pipeline<C>& pipe, const Descriptor& task, Thread me) {
    pipe.await_inputs();
    Own::run(task, task.tile, me,
             [](const Own& own) MPK_INLINED { own.template store<V.target>(); });
  }
};

}  // namespace mpk::formula
