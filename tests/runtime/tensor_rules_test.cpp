#include "compiler/check/reference.h"
#include "runtime/checkpoint/transforms.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {

TEST_CASE("a split deals out a matrix's companions, also to a part with its own name") {
  LazyTensors tensors;
  for (const TensorInfo& info :
       std::vector<TensorInfo>{{"q.weight", DType::int4, {4, 2}},
                               {"q.weight_scale", DType::f16, {4, 1}},
                               {"q.weight_zero_point", DType::int4, {4, 1}},
                               {"q.weight_order", DType::i32, {2}}})
    add_tensor(tensors, info.name,
               LazyTensor::of(tensor_of(info, [](i64 i) { return static_cast<double>(i); })));
  split_tensors(
      {TensorRule(Json::parse(R"({"split": "q.*", "to": ["q.*", "g.*"], "rows": [1, 1]})"))},
      tensors);
  const auto values = [&](const char* name) { return to_doubles(tensors.at(name).read()); };
  CHECK(tensors.size() == 8);
  CHECK(values("q.weight") == Doubles{0, 1, 4, 5});
  CHECK(values("q.weight_scale") == Doubles{0, 2});
  CHECK(values("g.weight_zero_point") == Doubles{1, 3});
  CHECK(values("g.weight_order") == Doubles{0, 1});
}

TEST_CASE("a peek sees through stacks, splits and transposes") {
  LazyTensors tensors;
  for (const int expert : {0, 1, 2}) {
    const auto value = [&](i64 i) { return static_cast<double>(expert * 24 + i); };
    add_tensor(tensors, "e." + std::to_string(expert),
               transposed(tensor_of({"", DType::f16, {4, 6}}, value)));
  }
  stack_tensors({TensorRule(Json::parse(R"({"stack": "e.#", "to": "both"})"))}, tensors);
  split_tensors({TensorRule(Json::parse(R"({"split": "both", "to": ["a", "b"], "rows": [2, 1]})"))},
                tensors);
  REQUIRE(tensors.size() == 2);
  for (const auto& [name, tensor] : tensors) {
    const Doubles expected = to_doubles(tensor.read());
    Doubles seen(expected.size());
    for (i64 i = 0; i < std::ssize(seen); ++i) seen[i] = tensor.peek(i);
    CHECK(seen == expected);
  }
}

TEST_CASE("an outer config ties the embeddings, whatever its section says") {
  const Json config{{"tie_word_embeddings", true}, {"text", {{"tie_word_embeddings", false}}}};
  CHECK(effective_config(config, "text", Json::object())["tie_word_embeddings"] == true);
}

}  // namespace mpk::test
