#include <cmath>

#include "compiler/check/reference.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {

TEST_CASE("attention matches the reference in every layout", "[attention]") {
  std::vector<GraphCase> cases;
  for (const AttentionShape& shape : std::vector<AttentionShape>{
           {64, 3, 3, 1, 1, 40},
           {128, 4, 8, 1, 1, 130},
           {128, 5, 2, 9, 1, 6, 100},
           {96, 1, 5, 3, 1, 9, 0, true, "f16"},
           {256, 2, 1, 4, 1, 12},
           {64, 7, 2, 64, 1, 3, 0, false},
           {64, 12, 1, 2, 2, 5, 1, false, "bf16", 1},
           {128, 2, 2, 1, 128, 9},
           {64, 71, 1, 2, 1, 4, 0, true, "bf16", 7},
           {96, 3, 3, 2, 37, 5, 50},
           {256, 4, 1, 1, 70, 4, 0, false, "f16"},
           {128, 1, 1, 3, 1, 80, 0, true, "bf16", 1},
           {4, 2, 3, 2, 1, 5},
           {32, 4, 2, 3, 1, 9},
           {80, 1, 3, 1, 40, 3, 0, true, "f16"},
           {100, 3, 2, 2, 1, 12},
           {132, 2, 1, 1, 33, 2, 0, false},
           {128, 4, 2, 2, 8, 40},  // Two sets of queries, and a last item that lacks some.
           {96, 5, 3, 1, 4, 9, 200},
       }) {
    cases.push_back(attention_case(shape));
  }
  check_graphs(cases);
}

TEST_CASE("attention matches the reference over ragged rows", "[attention]") {
  std::vector<GraphCase> cases;
  for (AttentionShape shape : std::vector<AttentionShape>{
           {64, 3, 2, 5, 1, 6},
           {128, 4, 2, 4, 32, 9},
           {128, 4, 1, 2, 4, 9},
           {96, 1, 3, 40, 3, 3, 50, true, "f16"},
           {128, 2, 1, 2, 70, 40, 0, false, "bf16", 7},
       }) {
    shape.ragged = true;
    cases.push_back(attention_case(shape));
  }
  check_graphs(cases);
}

TEST_CASE("attention can see later rows, and can skip the first token", "[attention]") {
  std::vector<GraphCase> cases;
  for (const AttentionShape& shape : std::vector<AttentionShape>{
           {.head_size = 128,
            .group = 4,
            .key_heads = 2,
            .sequences = 2,
            .rows = 7,
            .pages = 9,
            .causal = false},
           {.head_size = 64,
            .group = 4,
            .key_heads = 1,
            .sequences = 1,
            .rows = 16,
            .pages = 2,
            .window = 5,
            .causal = false},
           {.head_size = 64,
            .group = 2,
            .key_heads = 2,
            .sequences = 3,
            .rows = 70,
            .pages = 4,
            .ragged = true,
            .causal = false},
           {.head_size = 128,
            .group = 4,
            .key_heads = 2,
            .sequences = 9,
            .rows = 1,
            .pages = 1,
            .skip_first = true},
           {.head_size = 64,
            .group = 1,
            .key_heads = 1,
            .sequences = 2,
            .rows = 64,
            .pages = 1,
            .skip_first = true},
       }) {
    cases.push_back(attention_case(shape));
  }
  check_graphs(cases);
}

TEST_CASE("attention matches the reference with each of its options", "[attention]") {
  check_graphs(attention_option_cases(false));
}

TEST_CASE("attention matches the reference with an FP8 cache", "[attention]") {
  check_graphs(fp8_cache_cases(false));
}

TEST_CASE("attention sees what an earlier layer has added to its cache", "[attention]") {
  check_graphs({shared_cache_case()});
}

TEST_CASE("a value that is not finite spoils only the rows that attend to it", "[attention]") {
  const int rows = GENERATE(40, 200);  // For each shape of worker.
  constexpr int kBadRow = 10;
  constexpr int kWindow = 4;
  const bool has_fp8_cache = GENERATE(false, true);
  GraphCase graph = attention_case({64, 1, 1, 2, rows, 4, kWindow, false, "f16"});
  if (has_fp8_cache) graph = with_fp8_cache(graph, 1, 0.25);
  Harness harness(compile_text(graph.json, device_options(each_rung())), on_device());
  harness.load([](const Value& value) {
    if (value.name == "positions") return tensor_of(value, [](i64) { return 0; });
    if (value.kind == Value::state) return tensor_of(value, [](i64) { return NAN; });
    if (value.name != "v") return random_data(0)(value);
    return tensor_of(value, [](i64 i) { return i == kBadRow * 64 + 5 ? INFINITY : 1; });
  });
  harness.run(2 * rows);
  const Doubles output = to_doubles(harness.outputs()[0]);
  for (i64 row = 0; row < i64{2} * rows; ++row) {
    CAPTURE(row);
    if (row >= kBadRow && row < kBadRow + kWindow) {
      CHECK(std::isnan(output[row * 64]));
    } else {
      CHECK(std::abs(output[row * 64 + 5] - 1) < 0.002);
    }
  }
}

}  // namespace mpk::test
