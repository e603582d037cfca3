// Custom ops, which have no host twin.

#include "compiler/check/reference.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

constexpr const char* kSource = R"(
__device__ void centre(mpk::Block block, mpk::Input input, mpk::Input pick, mpk::Output calls,
                       mpk::Output output, mpk::Output count, float factor) {
  float sum = 0;
  for (int c = block.thread; c < input.columns; c += block.threads) sum += input.get(block.row, c);
  block.shared[block.thread] = sum;
  block.sync();
  sum = input.get(block.row, pick.get_int(block.row, 0));
  for (int t = 0; t < block.threads; ++t) sum += block.shared[t];
  for (int c = block.thread; c < input.columns; c += block.threads)
    output.set(block.row, c, factor * input.get(block.row, c) - sum);
  if (block.thread != 0) return;
  calls.set(block.row, 0, calls.get(block.row, 0) + 1);
  count.set_int(block.row, 0, calls.get_int(block.row, 0));
  count.set_int(block.row, 1, block.row);
})";

constexpr const char* kGraph = R"({"version": 1, "dims": {"batch": 19},
  "ops": {"centre": {"source": "centre.cuh", "inputs": ["input", "pick"], "state": ["calls"],
    "outputs": [{"name": "output", "shape": "input", "dtype": "f32"},
                {"name": "count", "shape": ["batch", 2], "dtype": "i32"}], "numbers": ["factor"]}},
  "inputs": {"x": {"shape": ["batch", 777]}, "pick": {"shape": ["batch"], "dtype": "i32"}},
  "state": {"calls": {"shape": ["batch", 1], "dtype": "f32"}},
  "layers": [{"op": "scale", "input": "x", "factor": 2, "output": "h"},
             {"op": "centre", "input": "h", "pick": "pick", "calls": "calls", "factor": -3,
              "output": "h", "count": "count"},
             {"op": "scale", "input": "h", "factor": 0.5, "output": "y"}],
  "outputs": ["y", "count"]})";

}  // namespace

TEST_CASE("a custom op shares memory, keeps state, and has its indices checked", "[custom]") {
  const TempDir dir;
  dir.put("centre.cuh", kSource);
  const auto x = [](i64 i) { return static_cast<double>(i * 7 % 23 - 11); };
  const auto data = [&](int pick) -> DataSource {
    return [=](const Value& value) {
      return tensor_of(value, [&](i64 i) {
        return value.name == "x" ? x(i) : value.name == "pick" ? pick : 0;
      });
    };
  };
  Doubles expected(size_t{19} * 777);
  for (i64 first = 0; first < std::ssize(expected); first += 777) {
    double sum = x(first + 5);
    for (i64 i = first; i < first + 777; ++i) sum += x(i);
    for (i64 i = first; i < first + 777; ++i) expected[i] = -3 * x(i) - sum;
  }
  for (const int cc : rungs()) {
    CAPTURE(cc);
    Harness harness(compile_file(dir.put("graph.json", kGraph), device_options(cc, 7)),
                    on_device());
    harness.load(data(5));
    harness.run(19);
    harness.run(4);
    CHECK(harness.untouched(0, size_t{4} * 777 * 4));
    harness.run(19);
    CHECK((to_doubles(harness.outputs()[0]) == expected));
    const Doubles count = to_doubles(harness.outputs()[1]);
    CHECK(Doubles(count.begin() + 6, count.begin() + 10) == Doubles{3, 3, 2, 4});
    harness.load(data(777));
    check_has(error_of<RunError>([&] { harness.run(19); }), "read row or column 777");
  }
}

}  // namespace mpk::test
