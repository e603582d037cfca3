// The machine code of what only some families use.
#include "tests/kernel/sass.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {

TEST_CASE("heads of 512 use no local memory") {
  for (const bool wide : {false, true}) {
    const GraphCase graph = attention_option_cases(wide).front();
    CAPTURE(graph.json);
    Sass(compile_text(graph.json, {.cc = 120, .sms = graph.workers})).check_is_clean();
  }
}

TEST_CASE("no option of attention uses local memory", "[.spills]") {
  for (const auto& [cc, wide] : {std::pair{90, false}, {90, true}, {120, false}, {80, true}}) {
    for (const GraphCase& graph : attention_option_cases(wide)) {
      CAPTURE(cc, graph.json);
      Sass(compile_text(graph.json, {.cc = cc, .sms = graph.workers})).check_is_clean();
    }
  }
}

}  // namespace mpk::test
