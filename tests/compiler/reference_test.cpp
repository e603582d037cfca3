// The reference and its random data.
#include <cmath>

#include "compiler/check/reference.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {

TEST_CASE("the reference follows the formulas") {
  const Graph graph = read_graph(contents(shipped("mlp_stack")),
                                 {{"layers", 1}, {"batch", 1}, {"hidden", 2}, {"inter", 1}});
  const DataSource data = random_data(3);
  const auto given = [&](int layer, const char* field) {
    return to_doubles(data(graph.values[graph.layers[layer][field]]));
  };
  const Doubles x = given(0, "input");
  const Doubles gain = given(0, "weight");
  const double rms = std::sqrt((x[0] * x[0] + x[1] * x[1]) / 2 + 1e-6);
  const auto project = [&](const Doubles& w) {
    return (x[0] * gain[0] * w[0] + x[1] * gain[1] * w[1]) / rms;
  };
  const double gate = project(given(1, "weight"));
  const double change =
      gate / (1 + std::exp(-gate)) * project(given(2, "weight")) * given(4, "weight")[1];
  const double result = evaluate(graph, data, graph.outputs).at(graph.outputs[0])[1];
  CHECK(std::abs((result - x[1]) / change - 1) < 1e-6);
}

TEST_CASE("random data has the spread that was asked for") {
  Value value{{"w", DType::f32, {1000, 1000}}};
  value.spread = 0.25;
  double sum = 0;
  double squares = 0;
  for (const double x : to_doubles(random_data(0)(value))) {
    sum += x;
    squares += x * x;
  }
  CHECK(std::abs(sum / 1e6) < 0.002);
  CHECK(std::abs(std::sqrt(squares / 1e6) - 0.25) < 0.003);
  CHECK((random_data(0)(value) == random_data(0)(value)));
  CHECK_FALSE((random_data(0)(value) == random_data(1)(value)));
}

}  // namespace mpk::test
