// Builds kernels without a GPU, and reads their machine code.
#include <cstdlib>
#include <utility>

#include "compiler/kernel/cache.h"
#include "compiler/recipe.h"
#include "runtime/io/file.h"
#include "runtime/plan/ladder.h"
#include "tests/kernel/sass.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

void check_mlp_stack(int cc, int batch) {
  CAPTURE(cc, batch);
  const CompileOptions stack{.cc = cc, .sms = 132, .dims = {{"batch", batch}, {"layers", 3}}};
  Sass(compile_file(shipped("mlp_stack"), stack)).check_is_clean();
}

void check_random_graph(int cc, int seed) {
  CAPTURE(cc, seed);
  const GraphCase graph = random_case(seed);
  check_is_clean(cc, graph);
}

void check_models(int context) {
  for (const auto& [cc, name] : {std::pair{90, "Qwen3-0.6B"}, {120, "Llama-3.2-1B"}}) {
    const Plan plan = compile_model(MPK_SOURCE_DIR "/graphs/models/" + std::string(name),
                                    {.cc = cc, .sms = 132, .dims = {{"context", context}}});
    for (const ModelTable& table : mpk::Model::of(plan).tables) {
      CAPTURE(cc, name, table.rows());
      Sass(table.plan).check_is_clean();
    }
  }
}

}  // namespace

TEST_CASE("every rung builds, with its own instructions") {
  for (const Rung& rung : ladder()) {
    CAPTURE(rung.cc);
    const Sass sass(compile_file(shipped("diamond"), {.cc = rung.cc, .sms = rung.sms}));
    CHECK(sass.has("HGMMA") == (rung.cc == 90));
    CHECK(sass.has("HMMA") == (rung.cc != 90));
    CHECK(sass.has("UBLKCP") == rung.bulk_copy);
    CHECK(sass.has("LDGSTS") == !rung.bulk_copy);
    sass.check_is_clean();
  }
}

TEST_CASE("narrow products use each rung's own instructions") {
  for (const int cc : {89, 90, 120}) {
    CAPTURE(cc);
    const Sass sass(compile_text(narrow_mma_graph(cc == 120), {.cc = cc, .sms = 7}));
    CHECK(sass.has("QGMMA") == (cc == 90));
    CHECK(sass.has("QMMA.16832") == (cc != 90));
    CHECK(sass.has("QMMA.SF") == (cc == 120));
    CHECK(sass.has("OMMA.SF") == (cc == 120));
    sass.check_is_clean();
  }
}

TEST_CASE("experts and small groups use no local memory") {
  for (const auto& [cc, graph] :
       {std::pair{90, expert_cases()[0]}, {120, expert_cases()[3]}, {90, grouped_cases()[3]}}) {
    check_is_clean(cc, graph);
  }
}

TEST_CASE("no task uses local memory") {
  for (const auto& [cc, batch] :
       {std::pair{90, 8}, {90, 64}, {90, 200}, {120, 1}, {120, 32}, {120, 200}}) {
    check_mlp_stack(cc, batch);
  }
  check_random_graph(90, 3);
  check_random_graph(120, 4);
}

TEST_CASE("wide workers use each rung's instructions, and no local memory") {
  for (const auto& [cc, graph] : {std::pair{90, wide_product_cases()[6]},
                                  {120, wide_product_cases()[6]},
                                  {80, prompt_attention_cases()[1]}}) {
    CAPTURE(cc, graph.json);
    const Sass sass(compile_text(graph.json, {.cc = cc, .sms = graph.workers}));
    CHECK(sass.has("HGMMA.64x256x16") == (cc == 90));
    CHECK(sass.has("USETMAXREG") == (cc != 80));
    sass.check_is_clean();
  }
}

// Cases with this tag take minutes, so they are hidden from ctest. `tools/dev kernels` runs them.
TEST_CASE("no model's plan uses local memory", "[.spills]") { check_models(256); }

TEST_CASE("only a narrow model's first table has the kernel that quantises", "[.spills]") {
  const Model model(Json{{"num_hidden_layers", 1}});
  const Plan plan = compile_model(
      model.folder(),
      {.cc = 80, .sms = 3, .dims = {{"batch", 2}, {"context", 64}}, .quantize = "fp8"});
  for (bool first = true; const ModelTable& table : mpk::Model::of(plan).tables) {
    const std::string& cubin = PlanData::of(table.plan).cubin;
    CHECK((cubin.find("mpk_quantise") != std::string::npos) == std::exchange(first, false));
    CHECK((cubin.find("mpk_pack") != std::string::npos) == (table.role != TableRole::sampler));
  }
}

TEST_CASE("no batch size or tile shape uses local memory", "[.spills]") {
  for (const int cc : {90, 120}) {
    for (const int batch : {1, 8, 16, 32, 64, 200}) check_mlp_stack(cc, batch);
    for (const int batch : {2, 128}) {
      CAPTURE(cc, batch);
      Sass(compile_text(tile_shapes_graph(batch), {.cc = cc, .sms = 1})).check_is_clean();
    }
  }
}

TEST_CASE("no wide product uses local memory", "[.spills]") {
  for (const int cc : {90, 120}) {
    for (const GraphCase& graph : wide_product_cases()) {
      check_is_clean(cc, graph);
    }
  }
}

TEST_CASE("no random graph uses local memory", "[.spills]") {
  for (const int cc : {90, 120}) {
    for (int seed = 0; seed < 7; ++seed) check_random_graph(cc, seed);
  }
}

TEST_CASE("no model's plan for a long context uses local memory", "[.spills]") {
  check_models(8192);
}

TEST_CASE("the plain ops use no local memory") {
  Sass(compile_text(plain_op_cases()[1].json, {.cc = 90, .sms = 3})).check_is_clean();
}

TEST_CASE("formulas use no local memory") {
  Sass(compile_text(map_cases()[0].json, {.cc = 90, .sms = 3})).check_is_clean();
  Sass(compile_text(small_layer_cases()[0].json, {.cc = 120, .sms = 132})).check_is_clean();
}

TEST_CASE("no formula uses local memory", "[.spills]") {
  for (const auto cases : {map_cases, view_cases, small_layer_cases}) {
    for (const GraphCase& graph : cases()) {
      check_is_clean(90, graph);
    }
  }
}

TEST_CASE("mqa_logits and the unpacked products use tensor cores, and no local memory") {
  for (const auto& [cc, graph] :
       {std::pair{90, mqa_cases()[0]}, {80, mqa_cases()[1]}, {120, matmul_cases()[1]}}) {
    CAPTURE(cc, graph.json);
    const Sass sass(compile_text(graph.json, {.cc = cc, .sms = graph.workers}));
    CHECK(sass.has(cc == 120 ? "HMMA.1688.F32.TF32" : "HMMA.16816.F32.BF16"));
    sass.check_is_clean();
  }
}

TEST_CASE("a custom op is built into the kernel, and its errors name its file and line") {
  const std::string example = MPK_SOURCE_DIR "/tools/examples/custom_op/";
  const std::string source = contents(example + "token_shift.cuh");
  const TempDir dir;
  const auto build = [&](const std::string& from, const std::string& to) {
    dir.put("token_shift.cuh", std::string(source).replace(source.find(from), from.size(), to));
    return compile_file(dir.put("g.json", contents(example + "graph.json")),
                        {.cc = 90, .sms = 132});
  };
  const Plan plan =
      build("// RWKV", "\xef\xbb\xbf// caf\xe9 threadIdx\r\n#define Worker 1\n# define launch\n//");
  CHECK_FALSE(Sass(plan).has("STL"));
  CHECK(Sass(plan).has("HGMMA"));
  check_has(error_of([&] { Harness(plan, {.device = Device::cpu}); }), "needs a GPU");
  plan.save(dir / "plan");

  check_has(error_of([&] { build("= input.get", "= inptu.get"); }),
            dir / "token_shift.cuh(7): error");
  check_has(error_of([&] { build("block.thread;", "threadIdx.x;"); }),
            "token_shift.cuh(5): a custom op cannot use threadIdx");
  check_has(error_of([&] { build("block.thread;", "__syncthreads_or(1);"); }),
            "cannot use __syncthreads_or");
  check_has(error_of([&] { build("void token_shift", "void other"); }),
            "define __device__ void token_shift(mpk::Block block, mpk::Input input,");
  // The file is broken by now, but the plan has its own copy.
  const Plan loaded = Plan::load(dir / "plan");
  CHECK(PlanData::of(compile(recipe_of(PlanData::of(loaded)))).cubin.size() ==
        PlanData::of(plan).cubin.size());
}

TEST_CASE("the cache is used, and a damaged or unwritable one costs only a rebuild") {
  const TempDir dir;
  int builds = 0;
  const auto get = [&](const std::string& folder, u64 key) {
    setenv("MPK_CACHE_DIR", folder.c_str(), 1);
    CHECK(cached_kernel(key, [&] { return ++builds, std::string("cubin"); }) == "cubin");
    return builds;
  };
  CHECK(get(dir / "cache", 1) == 1);
  CHECK(get(dir / "cache", 1) == 1);
  CHECK(get(dir / "cache", 2) == 2);
  write_file(dir / "cache/0000000000000001.cubin", {"cub"});
  CHECK(get(dir / "cache", 1) == 3);
  CHECK(get(dir / "cache", 1) == 3);
  CHECK(get(dir.put("file", "") + "/cache", 1) == 4);
}

}  // namespace mpk::test
