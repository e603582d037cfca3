// The expressions of a family file. Each expected value is Python's.
#include "compiler/model/expression.h"

#include "tests/support/catch.h"

namespace mpk::test {
namespace {

Json value_of_text(const std::string& text) {
  const Json names = Json::parse(R"({"n": 7, "none": null, "config.kinds": ["a", "b"],
    "config.rope": {"theta": 5.5}, "by_layer": {"07": 1, "12": 2}})");
  return evaluate_expression(text, [&](const std::string& name) { return names.at(name); });
}

}  // namespace

TEST_CASE("an expression has the value that Python gives it") {
  for (const auto& [text, value] : std::vector<std::pair<const char*, Json>>{
           {"1 + 2*3 - 4", 3},
           {"10 - 3 - 2", 5},
           {"(1 + 2) * n", 21},
           {"n / 2", 3.5},
           {"-n // 2", -4},
           {"-n % 4", 1},
           {"-4 ** -0.5", -0.5},
           {"2 ** 3 ** 2", 512},
           {"1e-1+2e2", 200.1},
           {"n > 7 or n < 7 or n != 7", false},
           {"n >= 7 and n <= 7 and n == 7.0", true},
           {"not n == 8 and 2", 2},
           {"none or 0 or '' or [] or 'x y'", "x y"},
           {"1 if none else 2 if n else 3", 2},
           {"1 if n else unknown", 1},
           {"none and unknown", nullptr},
           {"config.kinds[n - 6] in ['b', null]", true},
           {"'c' not in config.kinds", true},
           {"config.rope.theta + config.rope['theta']", 11},
           {"config.rope.absent.deeper or none[3]", nullptr},
           {"max(len(config.kinds), size(1.0))", 2},
           {"[by_layer[n], by_layer[8], len(by_layer)]", Json::parse("[1, null, 2]")},
           {"[last_index([1, 2, 1, 1], 1, 3), last_index([1], 2, 1)]", Json::parse("[2, null]")},
           {"len(merge(config.rope, merge(by_layer, none)))", 3}}) {
    CAPTURE(text);
    CHECK(value_of_text(text).dump() == value.dump());
  }
}

TEST_CASE("a bad expression is refused with its cause") {
  for (const auto& refusal : std::vector<std::pair<std::string, const char*>>{
           {"", "found the end"},
           {"1 +", "found the end"},
           {"(1", "expected \")\""},
           {"1 2", "expected an operator"},
           {"1 if n", "expected \"else\""},
           {"'open", "no closing quote"},
           {"n // 0", "n // 0 has no finite value"},
           {"1 + config.kinds", "config.kinds must be a number"},
           {"config.kinds[2]", "config.kinds has 2 entries"},
           {"size(n / 2)", "n / 2 must be a positive integer"},
           {"sise(n)", "did you mean \"size\""},
           {"max(n)", "takes 2 values"},
           {std::string(100'000, '('), "past the limit"}}) {
    check_has(error_of([&] { value_of_text(refusal.first); }), refusal.second);
  }
}

}  // namespace mpk::test
