#include "mpk/executor.h"

#include "runtime/executor/bind_file.h"
#include "runtime/io/safetensors.h"
#include "runtime/plan/ladder.h"
#include "tasks/formats/numbers.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {

TEST_CASE("the public interface computes a known answer, and names misuse") {
  const Plan plan = compile_text(R"({"version": 1,
    "inputs": {"x": {"shape": [2, 2], "dtype": "f32"}},
    "weights": {"w": {"shape": [2, 2]}, "b": {"shape": [2], "dtype": "f32"}},
    "layers": [{"op": "linear", "input": "x", "weight": "w", "bias": "b", "residual": "x",
                "dtype": "f32", "output": "x"}],
    "outputs": ["x"]})",
                                 host_options());
  const TensorInfo x{"x", DType::f32, {2, 2}};
  const std::array w{to_bf16(1), to_bf16(2), to_bf16(3), to_bf16(4)};
  const std::array b{0.5F, -0.5F};
  alignas(16) std::array input{1.0F, 1.0F, 2.0F, -1.0F};
  alignas(16) std::array<float, 4> output{};
  Executor executor(plan, Device::cpu);
  const auto refusal_to_run = [&] { return error_of([&] { executor.run(); }); };
  const auto refusal_to_bind = [&](const TensorInfo& info, const void* data) {
    return error_of([&] { executor.bind_input(info, data); });
  };

  executor.bind_weight({"w", DType::bf16, {2, 2}}, w.data());
  check_has(refusal_to_run(), R"(weight "b" is missing)");
  executor.bind_weight({"b", DType::f32, {2}}, b.data());
  check_has(refusal_to_run(), R"(input "x" is missing)");
  check_has(refusal_to_bind({"y", DType::f32, {2, 2}}, input.data()), R"(no input named "y")");
  check_has(refusal_to_bind({"x", DType::f16, {2, 2}}, input.data()), "expects f32 [2, 2]");
  check_has(refusal_to_bind({"x", DType::f32, {4}}, input.data()), "is f32 [4]");
  check_has(refusal_to_bind(x, nullptr), "null");
  check_has(refusal_to_bind(x, &input[1]), "multiple of 16");
  executor.bind_input(x, input.data());
  executor.bind_output(x, input.data());
  check_has(refusal_to_run(), R"(output "x" overlaps input "x")");
  executor.bind_output(x, output.data());
  check_has(error_of([&] { executor.run(nullptr, 3); }), "batch is 2");

  executor.run(nullptr, 1);
  CHECK(output == std::array{4.5F, 7.5F, 0.0F, 0.0F});
  executor.run();
  CHECK(output == std::array{4.5F, 7.5F, 2.5F, 0.5F});
  CHECK(input == std::array{1.0F, 1.0F, 2.0F, -1.0F});

  const TempDir dir;
  save_safetensors(dir / "w",
                   std::array{tensor_of({"w", DType::f32, {2, 2}}, [](i64) { return 2; })});
  executor.bind_file(dir / "w");
  executor.run();
  CHECK(output == std::array{5.5F, 4.5F, 4.5F, 0.5F});
}

TEST_CASE("a file's floats are converted, unless they overflow f16") {
  const TempDir dir;
  const auto as_f16 = [&](double value) {
    save_safetensors(dir / "w",
                     std::array{tensor_of({"w", DType::f32, {1}}, [&](i64) { return value; })});
    return tensor_as(Safetensors(dir / "w"), {"w", DType::f16, {1}});
  };
  CHECK(as_f16(65519).bytes() == "\xff\x7b");
  check_has(error_of([&] { as_f16(65520); }), "which f16 cannot hold");
}

TEST_CASE("the ladder matches exactly") {
  for (const int cc : {80, 86, 87, 89, 90, 100, 103, 110, 120, 121}) {
    CHECK((find_rung(cc).task_set == TaskSet::hopper) == (cc == 90));
  }
  CHECK(find_rung(120).shared_bytes == 101'376);
  for (const int cc : {0, 75, 91, 130}) {
    check_has(error_of([&] { find_rung(cc); }), "80, 86, 87, 89, 90, 100, 103, 110, 120, 121");
  }
  const auto refusal = [](int cc, int gpu) {
    return error_of([&] { check_can_rehearse(find_rung(cc), find_rung(gpu)); });
  };
  check_has(refusal(90, 120), "WGMMA");
  check_has(refusal(120, 89), "bulk copies");
  check_has(refusal(80, 120), "shared memory");
  CHECK_NOTHROW(check_can_rehearse(find_rung(120), find_rung(90)));
}

}  // namespace mpk::test
