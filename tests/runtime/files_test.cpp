#include <random>

#include "runtime/io/file.h"
#include "runtime/io/safetensors.h"
#include "runtime/plan/plan_file.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"

namespace mpk::test {

TEST_CASE("a saved plan opens whole") {
  const TempDir dir;
  const Plan plan = altered(small_stack(), [](PlanData& data) { data.cubin = "kernel"; });
  plan.save(dir / "a");
  const Plan loaded = Plan::load(dir / "a");
  CHECK(is_plan_file(dir / "a"));
  CHECK(dump_table(PlanData::of(loaded)) == dump_table(PlanData::of(plan)));
  CHECK(PlanData::of(loaded).source == contents(shipped("mlp_stack")));
  CHECK(PlanData::of(loaded).cubin == "kernel");
  check_passes(loaded, {.device = Device::cpu}, 8);
}

TEST_CASE("a truncated or altered plan is refused") {
  const TempDir dir;
  small_stack().save(dir / "a");
  const std::string whole = contents(dir / "a");
  const auto refusal = [&](const std::string& bytes) {
    return error_of([&] { Plan::load(dir.put("b", bytes)); });
  };
  for (const size_t size : {size_t{0}, size_t{5}, size_t{64}, whole.size() / 2, whole.size() - 1}) {
    check_has(refusal(whole.substr(0, size)), "truncated");
  }
  std::mt19937 random(1);
  for (int round = 0; round < 20; ++round) {
    std::string bytes = whole;
    bytes[64 + random() % (bytes.size() - 64)] ^= 1;
    check_has(refusal(bytes), "altered or damaged");
  }
  check_has(refusal(whole + "x"), "altered or damaged");
  check_has(refusal("{}"), "not an mpk plan");
  check_has(refusal(std::string(whole).replace(8, 1, "\x09")), "format version 9");

  std::string real = whole.substr(0, whole.size() - 8);
  real.replace(real.find("65536"), 5, "1e+38");
  const u64 sum = checksum(real);
  check_has(refusal(real.append(bytes_of(&sum))), "not an integer");
}

TEST_CASE("a loaded plan is verified") {
  const TempDir dir;
  altered(small_stack(), [](PlanData& data) { ++data.table.events[0]; }).save(dir / "a");
  check_has(error_of([&] { Plan::load(dir / "a"); }), "fails verification");
}

TEST_CASE("safetensors files round-trip, and bad ones are refused") {
  const TempDir dir;
  const std::vector tensors{random_data(0)({{"odd \"name\"", DType::f16, {3, 1}}}),
                            random_data(0)({{"b", DType::f32, {5}}})};
  save_safetensors(dir / "a", tensors);
  const Safetensors file(dir / "a");
  for (const HostTensor& tensor : tensors) {
    CHECK((file.tensor(tensor.info.name) == tensor));
    CHECK(type_and_shape(file.tensor(tensor.info.name).info) == type_and_shape(tensor.info));
  }
  const std::string whole = contents(dir / "a");
  const auto refusal = [&](const std::string& bytes, const std::string& name = "b") {
    return error_of([&] { return Safetensors(dir.put("b", bytes)).tensor(name); });
  };
  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(whole).replace(whole.find(from), from.size(), to);
  };
  check_has(refusal(whole, "c"), R"(tensor "c" is missing)");
  check_has(refusal(whole.substr(0, whole.size() - 1)), "truncated");
  check_has(refusal(whole.substr(0, 20)), "truncated");
  check_has(refusal(""), "too short");
  check_has(refusal(with("F32", "I64")), R"(its type is "I64")");
  check_has(refusal(with("[5]", "[6]")), "takes 24 bytes, but it has 20");
  check_has(refusal(with(R"("F32","shape":[5])", R"("","shape":[1e38])")), "not an integer");
  check_has(refusal(with("shape", "shaps")), "lacks a valid");
}

TEST_CASE("writing follows a link, and a failure leaves nothing behind") {
  const TempDir dir;
  std::filesystem::create_symlink(dir.put("real", "old"), dir / "link");
  write_file(dir / "link", {"ne", "w"});
  CHECK(contents(dir / "real") == "new");
  std::filesystem::create_directories(dir / "folder/inner");
  check_has(error_of([&] { write_file(dir / "folder", {"x"}); }), "cannot write");
  CHECK(std::distance(std::filesystem::directory_iterator(dir / "."), {}) == 3);
}

}  // namespace mpk::test
