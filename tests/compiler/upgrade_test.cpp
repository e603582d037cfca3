// The files in tests/data/format1 are plans without a kernel that the release 41ca608 wrote, and
// the results that it got from them with the random data of seed 0. Those in format2 are two of
// them, as mpk wrote them again at that version.
#include "compiler/check/reference.h"
#include "runtime/io/safetensors.h"
#include "runtime/plan/plan_file.h"
#include "runtime/serve/conversations.h"
#include "tasks/gemm/linear/params.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

std::string stored(const std::string& name, int version = 1) {
  return MPK_SOURCE_DIR "/tests/data/format" + std::to_string(version) + "/" + name;
}

void check_result(const std::string& name, const std::string& tensor, const Doubles& actual) {
  const HostTensor expected = Safetensors(stored(name + ".safetensors")).tensor(tensor);
  REQUIRE(actual.size() == expected.info.elements());
  CHECK(compare(actual, to_doubles(expected), columns_of(expected.info)).passed());
}

int most_stage_blocks(const Plan& plan) {
  int most = 0;
  for (const TaskVariant& variant : PlanData::of(plan).table.variants) {
    if (variant.is<linear::Variant>())
      most = std::max(most, from_fields<linear::Variant>(variant.fields).stage_blocks);
  }
  return most;
}

}  // namespace

TEST_CASE("a graph's plan of an earlier format gives the same results") {
  const auto [name, version] =
      GENERATE(table<std::string, int>({{"graph", 1}, {"tuned", 1}, {"decoder", 1}, {"tuned", 2}}));
  INFO(stored(name, version));
  const Plan plan = Plan::load(stored(name + ".plan", version));
  CHECK(plan.batch() == 3);
  CHECK(PlanData::of(plan).cc == (name == "tuned" ? 90 : 120));
  CHECK(PlanData::of(plan).table.workers == 3);
  Harness harness(plan, {.device = Device::cpu});
  harness.load(random_data(0));
  harness.run(3);
  const HostTensor output = harness.outputs()[0];
  check_result(name, output.info.name, to_doubles(output));
}

TEST_CASE("a model's plan of an earlier format gives the same logits") {
  const auto [name, version] =
      GENERATE(table<std::string, int>({{"model", 1}, {"quantised", 1}, {"model", 2}}));
  INFO(stored(name, version));
  const Plan plan = Plan::load(stored(name + ".plan", version));
  CHECK(plan.batch() == 2);
  CHECK(mpk::Model::of(plan).limits.context == 128);
  Conversations sequences(plan, random_weights(plan), {}, {.device = Device::cpu});
  sequences.submit(sequences.open(), {.prompt = {5, 99, 3, 41}, .max_new = 3, .keep_logits = true});
  Replies replies;
  while (sequences.run(add_to(replies))) {
  }
  check_result(name, "logits", replies[0].logits);
}

TEST_CASE("a model's plan of format 1 loads its checkpoint, and refuses another") {
  Model model(Json{{"vocab_size", 200}});
  for (const std::string name : {"model", "quantised"})
    CHECK_NOTHROW(
        Generator(Plan::load(stored(name + ".plan")), model.folder(), {.device = Device::cpu}));
  model.config["rope_theta"] = 500;
  model.save();
  check_has(error_of([&] {
              Generator(Plan::load(stored("model.plan")), model.folder(), {.device = Device::cpu});
            }),
            "rope_theta");
}

TEST_CASE("a plan of an earlier format keeps its tuning") {
  const int version = GENERATE(1, 2);
  const Plan plan = Plan::load(stored("tuned.plan", version));
  const PlanData& data = PlanData::of(plan);
  CHECK(data.config.bytes_in_flight == 32 * 1024);
  CHECK(data.config.easing == 0);
  CHECK(most_stage_blocks(plan) <
        most_stage_blocks(compile_text(data.source, host_options(3, data.dims))));
  const Plan model = Plan::load(stored("model.plan", version));
  for (const ModelTable& table : mpk::Model::of(model).tables) {
    if (table.role == TableRole::sampler || table.rows() == 256) continue;  // The plan had neither.
    CAPTURE(table.rows());
    CHECK((PlanData::of(table.plan).config.bytes_in_flight == 32 * 1024) == (table.rows() != 2));
  }
}

TEST_CASE("a plan of format 1 keeps its custom op") {
  const Plan plan = Plan::load(stored("custom.plan"));
  const PlanData& data = PlanData::of(plan);
  REQUIRE(data.custom.size() == 1);
  check_has(data.custom[0].text, "2 * x.get");
  CHECK(data.kernel_cc == 90);
  CHECK(data.cubin.starts_with("\177ELF"));
}

}  // namespace mpk::test
