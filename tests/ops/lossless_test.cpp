// bf16 weights that are packed in 12 bits.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "compiler/check/reference.h"
#include "tasks/formats/numbers.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

bool is_packed_losslessly(const Plan& plan) {
  return std::ranges::any_of(PlanData::of(plan).table.packings, &linear::Format::is_lossless,
                             &Packing::format);
}

/// The bits of element i.
using Pattern = std::function<u32(i64)>;

u32 usual_weight(i64 i) {
  const auto bits = static_cast<u32>(random_bits(1, i));
  return (bits & 0x807f) | (120 + bits / 0x10000 % 4) << 7;
}

/// Usual weights, of which one in `period` has any bits.
Pattern with_outliers(u64 period) {
  return [=](i64 i) {
    return random_bits(2, i) % period == 0 ? random_bits(3, i) & 0xffff : usual_weight(i);
  };
}

std::vector<Pattern> hard_patterns() {
  return {[](i64 i) { return i & 0xffff; }, [](i64 i) { return i % 2 << 15; },
          [](i64 i) { return random_bits(4, i) & 0x807f; },
          // Zeros, and values below the window that have bits to spare.
          [](i64 i) { return i % 3 == 0   ? 0
                             : i % 3 == 1 ? usual_weight(i)
                                          : (104 + i % 5) << 7; },
          with_outliers(1), with_outliers(60), with_outliers(400), usual_weight};
}

HostTensor tensor_with(const TensorInfo& info, const Pattern& pattern) {
  const std::shared_ptr<char[]> data = std::make_unique<char[]>(info.bytes());
  for (i64 i = 0; i < static_cast<i64>(info.elements()); ++i) {
    const auto bits = static_cast<u16>(pattern(i));
    std::memcpy(&data[2 * i], &bits, 2);
  }
  return {info, data};
}

}  // namespace

TEST_CASE("lossless linears match the reference", "[lossless]") {
  check_graphs(lossless_cases(), [](const Plan& plan, const SessionOptions& options, int live) {
    CHECK(is_packed_losslessly(plan));
    check_passes(plan, options, live);
  });
}

TEST_CASE("wide lossless linears match the reference", "[lossless]") {
  check_graphs(wide_lossless_cases(),
               [](const Plan& plan, const SessionOptions& options, int live) {
                 CHECK(is_packed_losslessly(plan));
                 CHECK(PlanData::of(plan).config.wide);
                 check_passes(plan, options, live);
               });
}

TEST_CASE("every bf16 code survives packing", "[lossless]") {
  const int depth = GENERATE(256, 192);
  constexpr int kRows = 347;
  Json graph = Json::parse(R"({"version": 1,
    "inputs": {"ids": {"shape": ["n"], "dtype": "i32"}},
    "weights": {"w": {"shape": ["n", "k"], "lossless": true}},
    "layers": [{"op": "embedding", "input": "ids", "weight": "w", "dtype": "f32", "output": "y"}],
    "outputs": ["y"]})");
  graph["dims"] = {{"n", kRows}, {"k", depth}};
  const Plan plan = compile_text(graph.dump(), device_options());
  REQUIRE(is_packed_losslessly(plan));
  Harness harness(plan, on_device());
  for (const Pattern& pattern : hard_patterns()) {
    harness.load([&](const Value& value) {
      return value.name == "w" ? tensor_with(value, pattern)
                               : tensor_of(value, [](i64 i) { return static_cast<double>(i); });
    });
    harness.run(kRows);
    std::vector<u32> found(static_cast<size_t>(kRows) * depth);
    std::memcpy(found.data(), harness.outputs()[0].data.get(), 4 * found.size());
    i64 wrong = 0;
    for (i64 i = 0; i < std::ssize(found); ++i) wrong += found[i] != pattern(i) << 16 ? 1 : 0;
    CHECK(wrong == 0);
  }
}

TEST_CASE("a product meets each weight exactly, outliers too", "[lossless]") {
  const auto [batch, depth, width, workers] =
      GENERATE(table<int, int, int, int>({{2, 128, 72, 4},
                                          {8, 192, 200, 1},
                                          {16, 256, 72, 2},
                                          {64, 192, 72, 1},
                                          {1024, 384, 136, 1}}));
  const int cc = each_rung();
  CAPTURE(batch, cc);
  Json graph = Json::parse(R"({"version": 1,
    "inputs": {"x": {"shape": ["batch", "k"]}},
    "weights": {"w": {"shape": ["n", "k"], "lossless": true}},
    "layers": [{"op": "linear", "input": "x", "weight": "w", "dtype": "f32", "output": "y"}],
    "outputs": ["y"]})");
  graph["dims"] = {{"batch", batch}, {"n", width}, {"k", depth}};
  const Plan plan = compile_text(graph.dump(), device_options(cc, workers));
  REQUIRE(is_packed_losslessly(plan));
  Harness harness(plan, on_device());
  // About half of the headers spill. An infinity or a NaN would spoil its whole row.
  const Pattern any = with_outliers(250);
  const Pattern finite = [&](i64 i) {
    return (any(i) & 0x7f80) == 0x7f80 ? usual_weight(i) : any(i);
  };
  const int live = std::min(batch, depth);
  i64 wrong = 0;
  for (int first = 0; first < depth; first += live) {
    harness.load([&, k = depth](const Value& value) {
      return value.name == "w"
                 ? tensor_with(value, finite)
                 : tensor_with(value, [&](i64 i) { return first + i / k == i % k ? 0x3f80 : 0; });
    });
    harness.run(live);
    const Doubles y = to_doubles(harness.outputs()[0]);
    for (int i = 0; i < live * width; ++i)
      wrong += y[i] != from_bf16(static_cast<u16>(finite(i % width * depth + first + i / width)))
                   ? 1
                   : 0;
  }
  CHECK(wrong == 0);
}

TEST_CASE("a matrix that packing would not shrink stays plain", "[lossless]") {
  Json graph = Json::parse(lossless_cases()[0].json);
  const auto packs = [&](const char* type, int depth) {
    graph["dtype"] = type;
    return is_packed_losslessly(compile_text(graph.dump(), host_options(7, {{"k", depth}})));
  };
  CHECK(packs("bf16", 128));
  CHECK(!packs("bf16", 64));
  CHECK(!packs("f16", 128));
  graph["inputs"]["ids"]["lossless"] = true;
  check_has(error_of([&] { packs("bf16", 128); }), "only a weight can be packed losslessly");
}

}  // namespace mpk::test
