#include "tasks/family.h"

namespace mpk {

// The registry: one name for each folder of tasks.
// clang-format off
#define MPK_FAMILIES(X) \
  X(attention) \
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
  X(recode) \
  X(route) \
  /* In alphabetical order. */
// clang-format on

#define MPK_DECLARE(name)      \
  namespace name {             \
  extern const Family kFamily; \
  }
MPK_FAMILIES(MPK_DECLARE)

const Family* find_family(std::string_view name) {
#define MPK_ADDRESS(name) &name::kFamily,
  for (const Family* family : {MPK_FAMILIES(MPK_ADDRESS)}) {
    if (family->name == name) return family;
  }
  return nullptr;
}

}  // namespace mpk
