// The machine code of what only some families use.
#include "runtime/plan/model.h"
#include "tests/kernel/sass.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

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

TEST_CASE("no plan of Gemma 4 or gpt-oss uses local memory", "[.spills]") {
  const std::string models = MPK_SOURCE_DIR "/graphs/models/";
  for (const int cc : {90, 120}) {
    for (const auto& [name, mode] : {std::pair{"gemma-4-12B", ""}, {"gpt-oss-20b", "mxfp4"}}) {
      const Plan plan = compile_model(models + name, {.cc = cc, .sms = 132, .quantize = mode});
      for (const ModelTable& table : mpk::Model::of(plan).tables) {
        CAPTURE(cc, name, table.role, table.rows());
        Sass(table.plan).check_is_clean();
      }
    }
  }
}

}  // namespace mpk::test
