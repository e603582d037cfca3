#include "tasks/task_type.h"

namespace mpk {

// The registry: one name for each folder of tasks.
// clang-format off
#define MPK_TASK_TYPES(X) \
  X(attention) \
  X(cast) \
  X(choose) \
  X(combine) \
  X(custom) \
  X(dispatch) \
  X(embedding) \
  X(grouped) \
  X(heads) \
  X(linear) \
  X(matmul) \
  X(mqa) \
  X(norm) \
  X(outer) \
  X(pointwise) \
  X(route) \
  /* In alphabetical order. */
// clang-format on

#define MPK_DECLARE(name)          \
  namespace name {                 \
  extern const TaskType kTaskType; \
  }
MPK_TASK_TYPES(MPK_DECLARE)

std::span<const TaskType* const> task_types() {
#define MPK_ADDRESS(name) &name::kTaskType,
  static constexpr const TaskType* kTypes[] = {MPK_TASK_TYPES(MPK_ADDRESS)};
  return kTypes;
}

const TaskType* find_task_type(std::string_view name) {
  for (const TaskType* type : task_types()) {
    if (type->name == name) return type;
  }
  return nullptr;
}

}  // namespace mpk
