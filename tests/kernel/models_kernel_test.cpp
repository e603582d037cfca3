// The machine code of whole models. `tools/dev model-kernels` runs this.
#include "runtime/plan/model.h"
#include "tests/kernel/sass.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {

TEST_CASE("no table that decodes a large model uses local memory", "[.models]") {
  const std::string models = MPK_SOURCE_DIR "/graphs/models/";
  const auto [name, mode, draft] = GENERATE_REF(
      table<const char*, const char*, std::string>({{"Qwen3-8B", "", models + "Qwen3-8B-DSpark"},
                                                    {"Qwen3-8B", "int4", ""},
                                                    {"Qwen3.5-9B", "", "mtp"},
                                                    {"gemma-4-12B", "", ""},
                                                    {"gpt-oss-20b", "mxfp4", ""}}));
  for (const int cc : {90, 120}) {
    const Plan plan =
        compile_model(models + name, {.cc = cc, .sms = 132, .quantize = mode, .draft = draft});
    for (const ModelTable& each : mpk::Model::of(plan).tables) {
      if (each.role == TableRole::mixed) continue;
      CAPTURE(cc, name, mode, each.role, each.rows());
      Sass(each.plan).check_is_clean();
    }
  }
}

}  // namespace mpk::test
