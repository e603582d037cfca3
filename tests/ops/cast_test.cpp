// cast, quantize and dequantize.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "compiler/check/reference.h"
#include "runtime/io/json.h"
#include "tasks/formats/numbers.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

constexpr const char* kConversions = R"({"version": 1,
  "inputs": {"wide": {"shape": [256, 256], "dtype": "WIDE"}, "codes": {"shape": [1, 256], "dtype": "NARROW"}},
  "layers": [{"op": "cast", "input": "wide", "dtype": "NARROW", "output": "down"},
             {"op": "cast", "input": "codes", "dtype": "f32", "output": "up"},
             {"op": "cast", "input": "codes", "dtype": "WIDE", "output": "half"}],
  "outputs": ["down", "up", "half"]})";

/// The finite values of a type from zero up, from its definition.
std::vector<double> magnitudes(DType type) {
  const NarrowFormat format = format_of(type);
  std::vector<double> values;
  for (u32 code = 0; code <= format.largest; ++code) {
    const int exponent = static_cast<int>(code >> format.mantissa_bits);
    const double fraction = std::ldexp(code % (1 << format.mantissa_bits), -format.mantissa_bits);
    values.push_back(
        std::ldexp(fraction + (exponent > 0 ? 1 : 0), std::max(exponent, 1) - format.bias()));
  }
  return values;
}

double nearest(const std::vector<double>& values, double x) {
  const auto above = std::ranges::lower_bound(values, std::abs(x));
  if (above == values.end() || above == values.begin())
    return std::copysign(above == values.end() ? values.back() : 0, x);
  const double excess = (*above - std::abs(x)) - (std::abs(x) - above[-1]);
  return std::copysign(
      excess < 0 || (excess == 0 && (above - values.begin()) % 2 == 0) ? *above : above[-1], x);
}

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

void check_conversions(DType wide, DType narrow) {
  Json graph = Json::parse(kConversions);
  graph["inputs"]["wide"]["dtype"] = graph["layers"][2]["dtype"] = to_string(wide);
  graph["inputs"]["codes"]["dtype"] = graph["layers"][0]["dtype"] = to_string(narrow);
  Harness harness(compile_text(graph.dump(), device_options()), on_device());
  const u32 sign = format_of(narrow).sign();
  harness.load([&](const Value& value) {
    const std::shared_ptr<char[]> data = std::make_unique<char[]>(value.bytes());
    for (u32 i = 0; i < value.elements(); ++i) {
      if (value.dtype == wide) std::memcpy(&data[2 * i], &i, 2);
      if (value.dtype == narrow) set_code(narrow, data.get(), i, i % (2 * sign));
    }
    return HostTensor{value, data};
  });
  harness.run(1);
  const std::vector<HostTensor> outputs = harness.outputs();
  const std::vector<double> values = magnitudes(narrow);
  int wrong = 0;
  for (u32 bits = 0; const double result : to_doubles(outputs[0])) {
    const double x = get_element(wide, &bits, 0);
    wrong += same(result, !std::isnan(x)         ? nearest(values, x)
                          : bits_of(narrow) == 8 ? x
                                                 : values.back())
                 ? 0
                 : 1;
    ++bits;
  }
  for (u32 i = 0; i < 256; ++i) {
    const bool infinite = narrow == DType::fp8_e5m2 && i % sign == values.size();
    const double magnitude = i % sign < values.size() ? values[i % sign]
                             : infinite               ? INFINITY
                                                      : NAN;
    for (const HostTensor& output : std::span(outputs).subspan(1)) {
      wrong += same(get_element(output.info.dtype, output.data.get(), i),
                    (i & sign) != 0 ? -magnitude : magnitude)
                   ? 0
                   : 1;
    }
  }
  CHECK(wrong == 0);
}

/// Quantises a [3, 300] input with one NaN, and reads it back. `fields` add to the layer.
void check_nan_stays(DType codes, const Json& fields, const Json& given, int group) {
  Json graph = Json::parse(R"({"version": 1, "dtype": "f32", "inputs": {"x": {"shape": [3, 300]}},
    "weights": {"w": {"shape": [8, 300], "dtype": "fp8_e4m3"}},
    "layers": [{"op": "quantize", "input": "x", "output": "q"},
               {"op": "dequantize", "input": "q", "dtype": "f32", "output": "y"},
               {"op": "linear", "input": "q", "weight": "w", "output": "z"}],
    "outputs": ["y", "z"]})");
  graph["layers"][0]["dtype"] = to_string(codes);
  graph["layers"][0].update(fields);
  if (!given.is_null()) graph["inputs"]["s"] = given;
  CAPTURE(graph.dump());
  constexpr i64 kRow = 1;
  constexpr i64 kColumn = 141;
  const DataSource data = [](const Value& value) {
    if (value.name != "x") return random_data(0)(value);
    const Doubles drawn = to_doubles(random_data(0)(value));
    return tensor_of(value, [&](i64 i) { return i == kRow * 300 + kColumn ? NAN : drawn[i]; });
  };
  Harness harness(compile_text(graph.dump(), device_options()), on_device());
  CHECK(run_test(harness, std::array{data}, harness.graph().batch()).passed());
  const i64 spoiled = has_nan(codes) ? 1 : group;
  int wrong = 0;
  for (i64 i = 0; const double y : to_doubles(harness.outputs()[0])) {
    wrong += std::isnan(y) != (i / 300 == kRow && i % 300 / spoiled == kColumn / spoiled) ? 1 : 0;
    ++i;
  }
  for (i64 i = 0; const double z : to_doubles(harness.outputs()[1]))
    wrong += std::isnan(z) != (i++ / 8 == kRow) ? 1 : 0;
  CHECK(wrong == 0);
}

}  // namespace

TEST_CASE("quantize keeps a NaN visible, in its own group alone", "[cast]") {
  using enum DType;
  for (const DType codes : {fp8_e4m3, fp8_e5m2, fp6_e2m3, fp6_e3m2, fp4_e2m1})
    check_nan_stays(codes, Json::object(), {}, 300);
  check_nan_stays(fp4_e2m1, {{"group", 16}, {"scale_dtype", "fp8_e4m3"}}, {}, 16);
  check_nan_stays(fp6_e2m3, {{"group", 32}, {"scale_dtype", "ue8m0"}}, {}, 32);
  check_nan_stays(fp4_e2m1, {{"group", 128}}, {}, 128);
  const Json given{{"given_scales", "s"}};
  check_nan_stays(fp8_e4m3, given, {{"shape", {1}}}, 300);
  check_nan_stays(fp4_e2m1, given, {{"shape", {1}}, {"dtype", "bf16"}}, 300);
  check_nan_stays(fp6_e3m2, given, {{"shape", {1, 3}}}, 128);
  check_nan_stays(fp4_e2m1, given, {{"shape", {3, 10}}, {"dtype", "ue8m0"}}, 32);
}

TEST_CASE("every value converts to the nearest code, and every code back", "[cast]") {
  using enum DType;
  for (const DType narrow : {fp8_e4m3, fp8_e5m2, fp6_e2m3, fp6_e3m2, fp4_e2m1}) {
    for (const DType wide : {bf16, f16}) {
      CAPTURE(to_string(narrow), to_string(wide));
      check_conversions(wide, narrow);
    }
  }
}

}  // namespace mpk::test
