// The ops that move rows and write state: take_rows, store and advance.
#include "compiler/check/reference.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

constexpr const char* kAdvance = R"({"version": 1, "dims": {"batch": 5},
  "inputs": {"chosen": {"shape": ["batch"], "dtype": "i32"}, "last": {"shape": [5], "dtype": "i32"},
             "stops": {"shape": [5, 2], "dtype": "i32"}},
  "state": {"tokens": {"shape": [5], "dtype": "i32"}, "positions": {"shape": [5], "dtype": "i32"}},
  "layers": [{"op": "advance", "input": "chosen", "tokens": "tokens", "positions": "positions",
              "last_positions": "last", "stop_tokens": "stops", "goes_on": "flag", "output": "next"}],
  "outputs": ["next", "flag"], "while": "flag"})";

/// Sequences that go on, stop at a token, are at their end, have no choice, and ended before.
HostTensor advance_data(const Value& value) {
  static const std::map<std::string, std::vector<int>> kValues{
      {"chosen", {7, 8, 9, -1, 5}},
      {"last", {20, 20, 3, 20, 20}},
      {"stops", {8, 9, -1, 8, -1, -1, -1, -1, -1, -1}},
      {"tokens", {1, 1, 1, 1, 1}},
      {"positions", {10, 4, 3, 0, -1}}};
  return tensor_of(value, [&](i64 i) { return kValues.at(value.name)[i]; });
}

std::vector<int> state_of(Harness& harness, const char* name) {
  std::vector<int> values(5);
  copy_bytes(harness.session().device(), values.data(), harness.session().locate_state(name), 20);
  return values;
}

}  // namespace

TEST_CASE("take_rows matches the reference", "[state]") {
  check_graphs({{R"({"version": 1, "dims": {"batch": 37, "picks": 5}, "axes": ["picks"],
    "inputs": {"wide": {"shape": ["batch", 4104]}, "odd": {"shape": ["batch", 3], "dtype": "f32"},
               "ids": {"shape": ["batch"], "dtype": "i32"}, "rows": {"shape": ["picks"], "dtype": "i32"}},
    "weights": {"w": {"shape": [64, 4104]}},
    "layers": [{"op": "take_rows", "input": "wide", "rows": "rows", "output": "a"},
               {"op": "linear", "input": "a", "weight": "w", "output": "a"},
               {"op": "take_rows", "input": "odd", "rows": "rows", "output": "b"},
               {"op": "take_rows", "input": "ids", "rows": "rows", "output": "c"}],
    "outputs": ["a", "b", "c"]})",
                 7, 37}});
}

TEST_CASE("a stored state lasts from run to run", "[state]") {
  Harness harness(compile_text(R"({"version": 1, "dims": {"batch": 3},
    "inputs": {"x": {"shape": ["batch", 1003]}},
    "state": {"sum": {"shape": ["batch", 1003], "dtype": "f32"}},
    "layers": [{"op": "residual", "input": "sum", "residual": "x", "output": "y"},
               {"op": "store", "input": "y", "output": "sum"}],
    "outputs": ["y"]})",
                               device_options(each_rung())),
                  on_device());
  harness.load([](const Value& value) { return tensor_of(value, [](i64 i) { return i % 7; }); });
  for (const int live_rows : {3, 2, 3}) harness.run(live_rows);
  const Doubles sums = to_doubles(harness.outputs()[0]);
  Doubles expected(sums.size());
  for (size_t i = 0; i < sums.size(); ++i)
    expected[i] = static_cast<double>(i % 7 * (i < 2006 ? 4 : 3));
  CHECK(sums == expected);
}

TEST_CASE("advance feeds a token back, or ends its sequence", "[state]") {
  const Plan plan = compile_text(kAdvance, device_options(each_rung()));
  check_passes(plan, on_device(), 5);
  Harness harness(plan, on_device());
  harness.load(advance_data);
  harness.run(5);
  CHECK(to_doubles(harness.outputs()[0]) == Doubles{7, 8, 9, -1, -2});
  CHECK(to_doubles(harness.outputs()[1]) == Doubles{1});
  CHECK(state_of(harness, "tokens") == std::vector{7, 1, 1, 1, 1});
  CHECK(state_of(harness, "positions") == std::vector{11, -1, -1, -1, -1});
}

TEST_CASE("a loop runs until its flag is clear, or to its limit", "[state]") {
  Harness harness(compile_text(kAdvance, device_options(each_rung())), on_device());
  const Memory interrupt = Memory::shared_with(harness.session().device(), sizeof(int));
  const auto position_after = [&](int steps) {
    harness.load(advance_data);
    harness.session().run(nullptr, {{5}},
                          {steps, 10'000, reinterpret_cast<int*>(interrupt.data())});
    harness.session().synchronize(nullptr);
    return state_of(harness, "positions")[0];
  };
  CHECK(position_after(3) == 13);
  CHECK(position_after(100) == -1);
  CHECK(to_doubles(harness.outputs()[0])[0] == 7);  // A further step would have given no token.
  CHECK(position_after(10) == 20);
  *interrupt.data() = 1;
  CHECK(position_after(100) == 11);
}

}  // namespace mpk::test
