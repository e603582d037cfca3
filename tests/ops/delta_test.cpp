#include <cmath>

#include "compiler/check/reference.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

constexpr int kDeltaRows = 150;
constexpr int kDeltaWidth = 2 * 32;

/// One sequence of kDeltaRows tokens, which it runs in pieces.
class DeltaRuns {
 public:
  explicit DeltaRuns(int cc)
      : harness_(
            compile_text(delta_case({1, 2, 32, 32, 1, kDeltaRows, true}).json, device_options(cc)),
            on_device()) {}

  /// From `bad` on, its tokens' values are NaN.
  Doubles run(int start, int rows, std::vector<int> slots = {0, 0, 0, 0, 0}, int bad = INT32_MAX) {
    const std::vector<HostTensor> state = read_state();
    harness_.load([&](const Value& value) {
      if (value.kind == Value::state) return state[value.index];
      if (value.name == "rates") return tensor_of(value, [](i64 i) { return -4 + i; });
      if (value.kind == Value::weight) return random_data(0)(value);
      if (value.name == "slots") return tensor_of(value, [&](i64 i) { return slots[i]; });
      if (value.dtype == DType::i32)
        return tensor_of(value, [&](i64) { return value.name == "starts" ? 0 : start; });
      const Doubles all = to_doubles(random_data(0)(value));
      const i64 width = columns_of(value);
      return tensor_of(value, [&](i64 i) {
        const bool is_value = value.name == "x" && i % width >= width - kDeltaWidth;
        return is_value && start + i / width >= bad
                   ? NAN
                   : all[(std::max(start, 0) * width + i) % all.size()];
      });
    });
    harness_.run(rows);
    has_run_ = true;
    Doubles output = to_doubles(harness_.outputs()[0]);
    output.resize(static_cast<size_t>(rows) * kDeltaWidth);
    return output;
  }

 private:
  /// Before the first run it is NaN.
  std::vector<HostTensor> read_state() {
    std::vector<HostTensor> tensors;
    for (const ValueId id : harness_.graph().states) {
      const Value& value = harness_.graph().values[id];
      const HostTensor& tensor = tensors.emplace_back(tensor_of(value, [](i64) { return NAN; }));
      if (!has_run_) continue;
      copy_bytes(harness_.session().device(), const_cast<char*>(tensor.data.get()),
                 harness_.session().locate_state(value.name), value.bytes());
    }
    return tensors;
  }

  Harness harness_;
  bool has_run_ = false;
};

Doubles rows_of_run(const Doubles& all, int first, int rows) {
  return {all.begin() + i64{first} * kDeltaWidth, all.begin() + i64{first + rows} * kDeltaWidth};
}

}  // namespace

TEST_CASE("delta_net matches the reference", "[delta]") { check_graphs(delta_cases()); }

TEST_CASE("delta_net gives the same bits however a sequence is cut into runs", "[delta]") {
  DeltaRuns runs(each_rung());
  const Doubles whole = runs.run(0, kDeltaRows);
  CHECK(std::ranges::count_if(whole, [](double y) { return std::abs(y) > 0.1; }) > 1000);

  SECTION("of which short ones may be taken back") {
    int start = 0;
    for (const auto& [rows, kept] : std::vector<std::pair<int, int>>{{1, 1},
                                                                     {2, 2},
                                                                     {16, 12},
                                                                     {16, 0},
                                                                     {16, 16},
                                                                     {16, 16},
                                                                     {17, 17},
                                                                     {8, 1},
                                                                     {46, 46},
                                                                     {1, 1},
                                                                     {1, 1},
                                                                     {16, 15},
                                                                     {22, 22}}) {
      CAPTURE(start, rows);
      const Doubles own = runs.run(start, rows, {2, 0, 0, 0, 0}, start + kept);
      CHECK(rows_of_run(own, 0, kept) == rows_of_run(whole, start, kept));
      CHECK(std::ranges::all_of(rows_of_run(own, kept, rows - kept),
                                [](double y) { return std::isnan(y); }));
      start += kept;
    }
  }
  SECTION("or go on from a copy") {
    runs.run(0, 31, {2, 3, 1, 4, 2});
    runs.run(31, 69, {2, 4, 2, 5, 6});
    for (const auto& [copy, start, rows] : {std::array{3, 16, 1}, {4, 32, 40}, {5, 96, 16}}) {
      CAPTURE(start);
      const std::vector slots{4 + copy, copy, start / 16, 0, 0};
      CHECK(runs.run(start, rows, slots) == rows_of_run(whole, start, rows));
      CHECK(runs.run(start + rows, 20, slots) == rows_of_run(whole, start + rows, 20));
    }
  }
}

TEST_CASE("delta_net skips a negative position, and names a bad slot or size", "[delta][faults]") {
  DeltaRuns runs(rungs().front());
  CHECK(runs.run(-150, 9, {99, 0, 0, 0, 0}) == Doubles(size_t{9} * kDeltaWidth));
  check_has(error_of<RunError>([&] { runs.run(0, 9, {12, 0, 0, 0, 0}); }), "position or slot 12");
  for (const auto& [shape, message] :
       {std::pair{DeltaShape{1, 2, 24, 32, 1, 1}, "multiples of 16 up to 128, but one is 24"},
        {{2, 3, 32, 32, 1, 1}, "share the keys' heads equally"}}) {
    check_has(error_of([&, own = shape] { compile_text(delta_case(own).json, host_options()); }),
              message);
  }
}

}  // namespace mpk::test
