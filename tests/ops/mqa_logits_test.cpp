#include <array>

#include "compiler/check/reference.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

/// Empty and full ranges, absent blocks and negative scales.
HostTensor mqa_edge_data(const Value& value) {
  HostTensor random = random_data(1)(value);
  const Doubles drawn = to_doubles(random);
  const auto is = [&](const char* field) { return value.name.starts_with(field); };
  if (is("ends")) {
    return tensor_of(value, [&](i64 i) {
      return std::array<double, 5>{static_cast<double>(*value.bound - 1), 0, drawn[i], 1,
                                   -7}[i % 5];
    });
  }
  if (is("starts") || is("blocks") || (is("scales") && value.dtype == DType::f32)) {
    return tensor_of(value, [&](i64 i) { return i % 3 == 0 ? -drawn[i] : drawn[i]; });
  }
  return random;
}

void check_mqa_edges(const Plan& plan, const SessionOptions& options, int live_rows) {
  Harness harness(plan, options);
  const TestReport report = run_test(harness, std::vector<DataSource>{mqa_edge_data}, live_rows);
  for (const Comparison& output : report.tensors) {
    CAPTURE(output.name, output.relative_l2(), output.worst_element, output.worst_row,
            output.stray_write);
    CHECK(output.passed());
    CHECK(output.reference_squares > 0);
  }
}

}  // namespace

TEST_CASE("mqa_logits matches the reference", "[mqa]") { check_graphs(mqa_cases()); }

TEST_CASE("mqa_logits takes empty and full ranges, absent blocks and negative scales", "[mqa]") {
  check_graphs(mqa_cases(), check_mqa_edges);
}

TEST_CASE("mqa_logits names a bad index", "[mqa][faults]") {
  Harness harness(compile_file(shipped("mqa_logits_sparse"), device_options()), on_device());
  const auto run_with = [&](const std::map<std::string, double>& fills) {
    harness.load([&](const Value& value) {
      if (!fills.contains(value.name)) return random_data(0)(value);
      return tensor_of(value, [&](i64) { return fills.at(value.name); });
    });
    return error_of<RunError>([&] { harness.run(4); });
  };
  for (const std::string name : {"lengths", "pages", "blocks"}) {
    check_has(run_with({{name, 99'999}}), "99999, which is out of range");
  }
  check_has(run_with({{"pages", 99'999}, {"lengths", 0}}), "nothing was thrown");
}

TEST_CASE("mqa_logits names a bad size", "[mqa]") {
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

}  // namespace mpk::test
