// The machine code of what only some families use.
#include "tests/kernel/sass.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {
namespace {

void check_attention_is_clean(std::vector<GraphCase> (*cases)(bool wide)) {
  for (const int cc : {90, 120}) {
    for (const bool wide : {false, true}) {
      for (const GraphCase& graph : cases(wide)) {
        check_is_clean(cc, graph);
      }
    }
  }
}

}  // namespace

TEST_CASE("heads of 512 use no local memory") {
  for (const bool wide : {false, true}) {
    const GraphCase graph = attention_option_cases(wide).front();
    check_is_clean(120, graph);
  }
}

TEST_CASE("no option of attention uses local memory", "[.spills]") {
  check_attention_is_clean(attention_option_cases);
}

TEST_CASE("attention with an FP8 cache uses no local memory", "[.spills]") {
  check_attention_is_clean(fp8_cache_cases);
}

}  // namespace mpk::test
