#include "compiler/check/test_mode.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "compiler/check/reference.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

constexpr size_t kFewElements = 16;

size_t live_elements(const Graph& graph, const TensorInfo& tensor, int live_rows) {
  if (graph.rows_per_item(tensor) == 0) return tensor.elements();
  return tensor.elements() / graph.batch * live_rows;
}

double sum_of_squares(std::span<const double> values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

/// The live rows of one tensor, from any number of runs.
struct Samples {
  void add(const Graph& graph, const HostTensor& result, const Doubles& expected, int live_rows) {
    const auto count = static_cast<i64>(live_elements(graph, result.info, live_rows));
    std::copy_n(to_doubles(result).begin(), count, std::back_inserter(actual));
    std::copy_n(expected.begin(), count, std::back_inserter(reference));
  }

  Doubles actual, reference;
  bool stray_write = false;
};

/// Activations share buffers, so each is read after running the table up to its own step.
std::string find_divergence(Harness& harness, const DataSource& data, int live_rows) {
  const Table& table = harness.session().plan().table;
  std::vector<const Step*> steps;
  std::vector<ValueId> values;
  for (const Step& step : table.steps) {
    if (step.value == kNoValue) continue;
    steps.push_back(&step);
    values.push_back(step.value);
  }
  const auto reference = evaluate(harness.graph(), data, values);
  std::string divergence;
  Table prefix = table;
  for (const Step* step : steps) {
    prefix.tasks.assign(table.tasks.begin(), table.tasks.begin() + step->first_task + step->tasks);
    harness.session().load(prefix);
    harness.run(live_rows);
    const HostTensor result = harness.result_of(*step);
    Samples samples;
    samples.add(harness.graph(), result, reference.at(step->value), live_rows);
    if (compare(samples.actual, samples.reference, columns_of(result.info)).passed()) continue;
    divergence = fmt::format("{}, from {}", quote(result.info.name), step->label);
    break;
  }
  harness.session().load(table);
  harness.run(live_rows);
  return divergence;
}

}  // namespace

Comparison compare(std::span<const double> actual, std::span<const double> reference,
                   size_t columns) {
  Comparison result{.reference_squares = sum_of_squares(reference)};
  const double tensor_rms =
      std::sqrt(result.reference_squares / static_cast<double>(reference.size()));
  for (size_t row = 0; row < reference.size(); row += columns) {
    const double row_squares = sum_of_squares(reference.subspan(row, columns));
    const double rms = std::max(tensor_rms, std::sqrt(row_squares / static_cast<double>(columns)));
    for (size_t i = row; i < row + columns; ++i) {
      double error = std::abs(actual[i] - reference[i]);
      if (std::isnan(error)) error = std::numeric_limits<double>::infinity();
      if (error == 0) continue;
      result.max_abs = std::max(result.max_abs, error);
      result.error_squares += error * error;
      result.worst_element = std::max(result.worst_element, error / (std::abs(reference[i]) + rms));
    }
  }
  return result;
}

double Comparison::relative_l2() const {
  return error_squares == 0 ? 0 : std::sqrt(error_squares / reference_squares);
}

bool Comparison::passed() const {
  return relative_l2() <= kRelativeL2Bound && worst_element <= kElementBound && !stray_write;
}

bool TestReport::passed() const { return std::ranges::all_of(outputs, &Comparison::passed); }

TestReport run_test(Harness& harness, std::span<const DataSource> draws, int live_rows) {
  const Graph& graph = harness.graph();
  std::vector<Samples> samples(graph.outputs.size());
  for (const DataSource& data : draws) {
    harness.load(data);
    harness.run(live_rows);
    const auto reference = evaluate(graph, data, graph.outputs);
    const std::vector<HostTensor> outputs = harness.outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const TensorInfo& info = outputs[i].info;
      samples[i].add(graph, outputs[i], reference.at(graph.outputs[i]), live_rows);
      samples[i].stray_write |=
          !harness.untouched(i, live_elements(graph, info, live_rows) * size_of(info.dtype));
    }
  }
  TestReport report;
  for (size_t i = 0; i < samples.size(); ++i) {
    const Value& value = graph.values[graph.outputs[i]];
    report.outputs.push_back(compare(samples[i].actual, samples[i].reference, columns_of(value)));
    report.outputs.back().name = value.name;
    report.outputs.back().stray_write = samples[i].stray_write;
  }
  if (report.passed()) return report;
  report.first_divergence = find_divergence(harness, draws.back(), live_rows);
  if (report.first_divergence.empty()) {
    report.first_divergence =
        quote(std::ranges::find(report.outputs, false, &Comparison::passed)->name);
  }
  return report;
}

std::vector<DataSource> random_draws(const Graph& graph, int live_rows) {
  const bool few = std::ranges::any_of(graph.layers, [&](const Layer& layer) {
    return live_elements(graph, graph.values[layer.output], live_rows) < kFewElements;
  });
  std::vector<DataSource> draws;
  for (u64 seed = few ? kFewElements : 1; seed-- > 0;) draws.push_back(random_data(seed));
  return draws;
}

}  // namespace mpk
