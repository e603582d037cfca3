// The machine code of a plan's kernel, as text.
#pragma once

#include <string>

#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/graphs.h"

namespace mpk::test {

class Sass {
 public:
  explicit Sass(const Plan& plan) {
    const TempDir dir;
    Outcome outcome = run_program({MPK_NVDISASM, "-c", dir.put("k", PlanData::of(plan).cubin)});
    REQUIRE(outcome.status == 0);
    text_ = std::move(outcome.output);
  }

  [[nodiscard]] bool has(const std::string& opcode) const {
    return text_.find(" " + opcode) != std::string::npos;
  }

  /// The kernel of emulations is a fallback, and may spill.
  void check_is_clean() const {
    std::string text = text_;
    if (const size_t emulation = text.find("\n.text.mpk_emulating_worker:");
        emulation != std::string::npos) {
      text.erase(emulation, text.find("\n.text.", emulation + 1) - emulation);
    }
    for (const char* opcode : {"LDL", "STL", "BPT", "CALL.ABS"}) {
      CAPTURE(opcode);
      const bool uses = text.find(std::string(" ") + opcode) != std::string::npos;
      CHECK_FALSE(uses);
    }
  }

 private:
  std::string text_;
};

inline void check_is_clean(int cc, const GraphCase& graph) {
  CAPTURE(cc, graph.json);
  Sass(compile_text(graph.json, {.cc = cc, .sms = graph.workers})).check_is_clean();
}

}  // namespace mpk::test
