#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/tasks/audit.h"

namespace mpk::test {

TEST_CASE("the twins keep to their declarations with each option of attention", "[audit]") {
  for (const bool wide : {false, true}) {
    std::vector<GraphCase> graphs = attention_option_cases(wide);
    for (const int index : {0, 1}) graphs.push_back(fp8_cache_cases(wide)[index]);
    for (const GraphCase& graph : graphs) {
      CAPTURE(graph.json);
      Audit audit;
      audit.add(graph);
      for (const auto& [type, fault] : audit.faults) FAIL_CHECK(type << ": " << fault);
      CHECK(audit.types.contains(wide ? "prompt" : "attention"));
    }
  }
}

}  // namespace mpk::test
