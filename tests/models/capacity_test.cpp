#include "compiler/model/capacity.h"

#include "compiler/model/import.h"
#include "runtime/device/memory.h"
#include "runtime/io/json.h"
#include "runtime/plan/model.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {
namespace {

/// Three of its four layers have a window. Each takes 4 KiB for a token.
constexpr const char* kMostlySliding = R"({"model_type": "qwen2", "vocab_size": 64,
  "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 8, "num_key_value_heads": 8,
  "head_dim": 128, "num_hidden_layers": 4, "max_window_layers": 1, "use_sliding_window": true,
  "sliding_window": 100, "max_position_embeddings": 100000000})";

}  // namespace

TEST_CASE("layers with a window leave most of the memory to the others") {
  const TempDir dir;
  std::ignore = dir.put("config.json", kMostlySliding);
  const auto free = static_cast<double>(free_bytes(Device::cpu));
  const double budget = std::min(free, 4e9);
  const auto dims = fit_capacity(dir / "", {.dims = {{"batch", 2}}}, Device::cpu, budget / free);
  CHECK(dims.at("window_cache") == 2 * (128 + 4096 + 64));
  const double bytes = 4096.0 * (dims.at("cache") + 3 * dims.at("window_cache"));
  CHECK(bytes > budget / 2);
  CHECK(bytes < budget * 1.5);

  check_has(error_of([&] { import_model(dir / "", {.dims = {{"window_cache", 4096}}}); }),
            "less than the 4288 that one sequence needs");
}

TEST_CASE("the largest cache leaves room for the pages of drafts") {
  const Plan plan =
      compile_model(MPK_SOURCE_DIR "/graphs/models/Qwen3-0.6B",
                    {.dims = {{"context", 64}, {"cache", 1 << 23}}, .kernel = KernelFor::nothing});
  CHECK(mpk::Model::of(plan).limits.all_pages() == (1 << 23) / 64);
}

TEST_CASE("saved copies of recurrent state grow with the cache only as far as the batch needs") {
  const auto slots = [](i64 batch, i64 cache) {
    const ImportedModel model = import_model(MPK_SOURCE_DIR "/graphs/models/Qwen3.5-9B",
                                             {.dims = {{"batch", batch}, {"cache", cache}}});
    return parse_json(model.graph)["dims"]["slots"].get<i64>();
  };
  CHECK(slots(1, 32768) == 1 + 2);
  CHECK(slots(8, 32768) == 8 + 10);
  CHECK(slots(8, 1 << 20) == 8 + 16);
}

}  // namespace mpk::test
