#include "tests/support/catch.h"
#include "tests/support/mqa_checks.h"

namespace mpk::test {

TEST_CASE("mqa_logits matches the reference") {
  for (const GraphCase& graph : mqa_cases()) {
    CAPTURE(graph.json);
    const Plan plan = compile_text(graph.json, host_options(std::min(graph.workers, 9)));
    check_passes(plan, {.device = Device::cpu, .order_seed = 1}, graph.live_rows);
    check_mqa_edges(plan, {.device = Device::cpu}, graph.live_rows);
  }
}

TEST_CASE("mqa_logits names a bad index") { check_mqa_bad_indices(host_options(7), Device::cpu); }

TEST_CASE("mqa_logits names a bad size") {
  const auto refusal = [](const std::string& dim, i64 size) {
    return error_of(
        [&] { compile_file(shipped("mqa_logits_sparse"), host_options(7, {{dim, size}})); });
  };
  check_has(refusal("heads", 48), R"(query "q" is [4, 2, 48, 128], but must be)");
  check_has(refusal("head_size", 96), "32, 64 or 128 values");
  check_has(refusal("page", 16), R"(key "k" is [64, 16, 128], but must be)");
  check_has(refusal("block_size", 4), "8 or 16");
  check_has(refusal("table", 200'000), "more than the limit");
}

TEST_CASE("test mode takes an infinity for a mask, which must match") {
  const double mask = -INFINITY;
  const std::array reference{1.0, mask};
  CHECK(compare(reference, reference, 2).passed());
  for (const auto& wrong : {std::array{1.0, 0.0}, {1.0, -mask}, {0.0, mask}, {mask, mask}}) {
    CHECK_FALSE(compare(wrong, reference, 2).passed());
  }
}

}  // namespace mpk::test
