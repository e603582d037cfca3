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
constexpr double kInfinity = std::numeric_limits<double>::infinity();

size_t live_elements(const Graph& graph, const TensorInfo& tensor, int live_rows) {
  if (graph.rows_per_item(tensor) == 0) return tensor.elements();
  return tensor.elements() / graph.batch * live_rows;
}

/// Infinities are masks. They must match exactly, and say nothing of the size of other values.
double sum_of_squares(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0, [](double sum, double value) {
    return std::isinf(value) || is_untouched(value) ? sum : sum + value * value;
  });
}

/// The live rows of one tensor, from any number of runs.
struct Samples {
  void add(const Graph& graph, ValueId id, const Doubles& result, const Doubles& expected,
           int live_rows) {
    const auto count = static_cast<i64>(live_elements(graph, graph.values[id], live_rows));
    std::copy_n(result.begin(), count, std::back_inserter(actual));
    std::copy_n(expected.begin(), count, std::back_inserter(reference));
  }

  [[nodiscard]] Comparison compared(const Value& value) const {
    Comparison result = compare(actual, reference, columns_of(value));
    result.name = value.name;
    result.stray_write = stray_write;
    if (is_discrete(value.dtype) && result.max_abs > 0) result.worst_element = kInfinity;
    return result;
  }

  Doubles actual, reference;
  bool stray_write = false;
};

/// Activations share buffers, so each is read after running the table up to its own operation.
/// Calls `visit(operation, id, result)` for each of `values` that an operation computes, until it
/// returns false.
template <class Visit>
void observe(Harness& harness, const std::vector<ValueId>& values, int live_rows, Visit visit) {
  const Table& table = harness.session().plan().table;
  Table prefix = table;
  for (const Operation& operation : table.operations) {
    auto wanted = operation.values();
    std::erase_if(wanted, [&](auto value) { return std::ranges::count(values, value.first) == 0; });
    if (wanted.empty()) continue;
    prefix.tasks.assign(table.tasks.begin(),
                        table.tasks.begin() + operation.first_task + operation.tasks);
    harness.session().load(prefix);
    harness.run(live_rows);
    const auto goes_on = [&](const std::pair<int, int>& value) {
      const auto [id, operand] = value;
      return visit(operation, id, to_doubles(harness.result_of(operation, id, operand)));
    };
    if (!std::ranges::all_of(wanted, goes_on)) break;
  }
  harness.session().load(table);
  harness.run(live_rows);
}

/// Runs the plan, and returns what it computed for the layers that choose integers or codes to
/// read.
ValueMap run_and_observe(Harness& harness, int live_rows) {
  const Graph& graph = harness.graph();
  std::vector<ValueId> operands;
  for (const Layer& layer : graph.layers) {
    if (!is_discrete(graph.values[layer.output].dtype)) continue;
    for (const auto& [field, id] : layer.tensors) operands.push_back(id);
  }
  ValueMap observed;
  observe(harness, operands, live_rows,
          [&](const Operation& /*operation*/, ValueId id, Doubles result) {
            observed[id] = std::move(result);
            return true;
          });
  return observed;
}

std::string find_divergence(Harness& harness, const DataSource& data, int live_rows) {
  const Graph& graph = harness.graph();
  std::vector<ValueId> values;
  for (const Operation& operation : harness.session().plan().table.operations) {
    for (const auto& [id, operand] : operation.values()) values.push_back(id);
  }
  const ValueMap reference = evaluate(graph, data, values, run_and_observe(harness, live_rows));
  std::string divergence;
  observe(harness, values, live_rows,
          [&](const Operation& operation, ValueId id, const Doubles& result) {
            Samples samples;
            samples.add(graph, id, result, reference.at(id), live_rows);
            const Comparison comparison = samples.compared(graph.values[id]);
            if (!comparison.passed())
              divergence = fmt::format("{}, from {}", quote(comparison.name), operation.label);
            return comparison.passed();
          });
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
      // What the op does not write must still hold the harness's NaN.
      if (actual[i] == reference[i] || (is_untouched(reference[i]) && std::isnan(actual[i])))
        continue;
      double error = std::abs(actual[i] - reference[i]);
      if (std::isnan(error)) error = kInfinity;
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
  std::map<ValueId, Samples> samples;
  std::vector<ValueId> checked;  // The outputs, and then what their choices were made from.
  for (const DataSource& data : draws) {
    harness.load(data);
    ValueMap results = run_and_observe(harness, live_rows);
    checked = graph.outputs;
    for (const auto& [id, values] : results) {
      if (std::ranges::count(checked, id) == 0) checked.push_back(id);
    }
    const ValueMap reference = evaluate(graph, data, checked, results);
    const std::vector<HostTensor> outputs = harness.outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const TensorInfo& info = outputs[i].info;
      results[graph.outputs[i]] = to_doubles(outputs[i]);
      samples[graph.outputs[i]].stray_write |= !harness.untouched(
          i, live_elements(graph, info, live_rows) / columns_of(info) * row_bytes(info));
    }
    for (const ValueId id : checked)
      samples[id].add(graph, id, results.at(id), reference.at(id), live_rows);
  }
  if (checked.empty()) fail("the graph has no output to test");
  TestReport report;
  for (const ValueId id : checked) report.outputs.push_back(samples[id].compared(graph.values[id]));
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
    const Value& value = graph.values[layer.output];
    return value.dtype != DType::i32 && live_elements(graph, value, live_rows) < kFewElements;
  });
  std::vector<DataSource> draws;
  for (u64 seed = few ? kFewElements : 1; seed-- > 0;) draws.push_back(random_data(seed));
  return draws;
}

}  // namespace mpk
