// argmax and sample.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "compiler/check/reference.h"
#include "runtime/io/json.h"
#include "tests/ops/cases/cases.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"

namespace mpk::test {
namespace {

/// `sample` -> "drawn" and `argmax` -> "best", on the input "logits".
std::string choice_graph(int rows, int width, const char* type = "f32") {
  Json graph = Json::parse(R"({"version": 1,
    "layers": [{"op": "argmax", "input": "logits", "output": "best"},
               {"op": "sample", "input": "logits", "temperature": "temperature", "top_k": "top_k",
                "top_p": "top_p", "seed": "seed", "positions": "positions", "output": "drawn"}],
    "outputs": ["best", "drawn"]})");
  graph["inputs"]["logits"] = {{"shape", {rows, width}}, {"dtype", type}, {"std", 3}};
  for (const char* name : {"temperature", "top_p"})
    graph["inputs"][name] = {{"shape", {rows}}, {"dtype", "f32"}};
  for (const char* name : {"top_k", "seed", "positions"})
    graph["inputs"][name] = {{"shape", {rows}}, {"dtype", "i32"}};
  return graph.dump();
}

constexpr int kRows = 500;
constexpr int kWidth = 1003;

struct Settings {
  double temperature;
  int top_k = 0;
  double top_p = 1;
};

/// Runs choice_graph with the same logits in every row, and a position for each.
class Chooser {
 public:
  Chooser() : harness_(compile_text(choice_graph(kRows, kWidth), device_options()), on_device()) {}

  /// The outputs "best" and "drawn".
  std::array<Doubles, 2> run(const Doubles& logits, const Settings& settings, int seed) {
    const std::map<std::string, double> constants{{"temperature", settings.temperature},
                                                  {"top_k", settings.top_k},
                                                  {"top_p", settings.top_p},
                                                  {"seed", seed}};
    harness_.load([&](const Value& value) {
      return tensor_of(value, [&](i64 i) {
        if (value.name == "logits") return logits[i % kWidth];
        return value.name == "positions" ? static_cast<double>(i) : constants.at(value.name);
      });
    });
    harness_.run(kRows);
    const std::vector<HostTensor> outputs = harness_.outputs();
    return {to_doubles(outputs[0]), to_doubles(outputs[1])};
  }

  /// Both ops must choose `id` in every row.
  void check_all(const Doubles& logits, const Settings& settings, int id) {
    CAPTURE(settings.temperature, settings.top_k, settings.top_p, id);
    for (const Doubles& ids : run(logits, settings, 1)) CHECK(std::ranges::count(ids, id) == kRows);
  }

 private:
  Harness harness_;
};

/// All different and all negative, with the likely ones spread over the row.
Doubles negative_logits() {
  Doubles logits(kWidth);
  for (int rank = 0; rank < kWidth; ++rank)
    logits[(1002 + rank * 389) % kWidth] = -20 - 1.5 * std::log1p(rank);
  return logits;
}

Doubles exact_distribution(const Doubles& logits, const Settings& settings) {
  std::vector<int> ids(kWidth);
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::sort(ids, std::greater{}, [&](int id) { return logits[id]; });
  if (settings.top_k > 0) ids.resize(settings.top_k);
  const auto mass = [&](int id) { return std::exp(logits[id] / settings.temperature); };
  double all = 0;
  for (const int id : ids) all += mass(id);
  Doubles shares(kWidth);
  double kept = 0;
  for (size_t i = 0; i < ids.size() && kept < settings.top_p * all; ++i)
    kept += shares[ids[i]] = mass(ids[i]);
  for (double& share : shares) share /= kept;
  return shares;
}

/// Pearson's statistic as a standard normal one (Wilson and Hilferty). Rare ids are pooled.
double chi_squared_score(const Doubles& counts, const Doubles& shares) {
  const double draws = std::accumulate(counts.begin(), counts.end(), 0.0);
  std::vector<std::pair<double, double>> bins(1);  // Seen and expected.
  for (int id = 0; id < kWidth; ++id) {
    if (shares[id] == 0 && counts[id] > 0) return INFINITY;
    if (bins.back().second >= 10 && shares[id] > 0) bins.emplace_back();
    bins.back().first += counts[id];
    bins.back().second += shares[id] * draws;
  }
  double statistic = 0;
  for (const auto& [seen, expected] : bins) statistic += std::pow(seen - expected, 2) / expected;
  const auto freedom = static_cast<double>(bins.size() - 1);
  return (std::cbrt(statistic / freedom) - 1 + 2 / (9 * freedom)) / std::sqrt(2 / (9 * freedom));
}

}  // namespace

TEST_CASE("argmax and sample match the reference", "[sampling]") {
  check_graphs({{choice_graph(40, 1003), 132, 39},
                {choice_graph(24, 151'936), 131, 24},
                {choice_graph(64, 5, "bf16"), 1, 64}});
}

TEST_CASE("penalties, masks and logprobs match the reference", "[sampling]") {
  check_graphs(penalty_cases());
}

TEST_CASE("a round of drafts matches the reference", "[sampling][draft]") {
  check_graphs(draft_cases());
}

TEST_CASE("greedy settings choose the largest logit, and the first of equals", "[sampling]") {
  Chooser chooser;
  Doubles logits = negative_logits();
  for (const Settings greedy : {Settings{0}, {5, 1}, {5, 0, 0}, {1e-30}})
    chooser.check_all(logits, greedy, 1002);
  logits[77] = logits[1002];
  chooser.check_all(logits, {0}, 77);
}

TEST_CASE("a NaN or an infinite logit chooses -1", "[sampling]") {
  Chooser chooser;
  Doubles logits = negative_logits();
  for (const double bad : {NAN, INFINITY}) {
    logits[640] = bad;
    for (const Settings settings : {Settings{0}, {1}, {1, 5, 0.9}})
      chooser.check_all(logits, settings, -1);
  }
}

TEST_CASE("a logit of minus infinity is never chosen", "[sampling]") {
  Chooser chooser;
  Doubles logits(kWidth, -INFINITY);
  chooser.check_all(logits, {1}, -1);
  logits[3] = -1e30;
  for (const Settings settings : {Settings{1}, {1, 50}, {1, 0, 0.5}})
    chooser.check_all(logits, settings, 3);
}

TEST_CASE("sampled frequencies follow the distribution", "[sampling]") {
  Chooser chooser;
  const Doubles logits = negative_logits();
  for (const Settings settings :
       {Settings{1}, {2.5}, {1.5, 20}, {1.5, 300}, {0.8, 0, 0.9}, {2, 100, 0.7}}) {
    CAPTURE(settings.temperature, settings.top_k, settings.top_p);
    Doubles counts(kWidth);
    for (int seed = 0; seed < 10; ++seed) {
      const Doubles drawn = chooser.run(logits, settings, seed)[1];
      for (const double id : drawn) ++counts.at(static_cast<size_t>(id));
    }
    CHECK(chi_squared_score(counts, exact_distribution(logits, settings)) < 3.1);  // p = 0.001
    Settings hotter = settings;
    hotter.temperature *= 1.25;
    CHECK(chi_squared_score(counts, exact_distribution(logits, hotter)) > 3.1);
  }
}

TEST_CASE("a seed repeats its draws", "[sampling]") {
  Chooser chooser;
  const Doubles logits = negative_logits();
  CHECK((chooser.run(logits, {1}, 7) == chooser.run(logits, {1}, 7)));
  CHECK((chooser.run(logits, {1}, 7) != chooser.run(logits, {1}, 8)));
}

}  // namespace mpk::test
