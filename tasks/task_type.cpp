#include "tasks/task_type.h"

#include <array>

namespace mpk {

// The registry: one name for each folder of tasks.
// clang-format off
#define MPK_TASK_TYPES(X) \
  X(advance) \
  X(append) \
  X(attention) \
  X(cast) \
  X(choose) \
  X(clear) \
  X(combine) \
  X(copy) \
  X(custom) \
  X(delay) \
  X(dense) \
  X(delta) \
  X(dispatch) \
  X(embedding) \
  X(formula) \
  X(full) \
  X(grouped) \
  X(heads) \
  X(integers) \
  X(linear) \
  X(logprobs) \
  X(lookup) \
  X(matmul) \
  X(mqa) \
  X(norm) \
  X(outer) \
  X(prompt) \
  X(route) \
  X(wide) \
  /* In alphabetical order. */
// clang-format on

#define MPK_DECLARE(name)          \
  namespace name {                 \
  extern const TaskType kTaskType; \
  }
MPK_TASK_TYPES(MPK_DECLARE)

std::span<const TaskType* const> task_types() {
#define MPK_ADDRESS(name) &name::kTaskType,
  static constexpr std::array kTypes{MPK_TASK_TYPES(MPK_ADDRESS)};
  return kTypes;
}

}  // namespace mpk
