#include "compiler/check/test_mode.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "compiler/check/reference.h"
#include "runtime/io/fail.h"

namespace mpk {
namespace {

constexpr size_t kFewResults = 16;
/// The draws of a tensor are compared together until they have this many elements.
constexpr size_t kPooledElements = 4096;
/// A row whose terms cancel is small, but their rounding is not. Such a row may be off by this many
/// times what jittering its operands does to the reference,
constexpr double kJitterMargin = 4;
constexpr int kJitters = 16;  ///< as an RMS over this many tries.

size_t live_elements(const Graph& graph, const Value& tensor, int live_rows) {
  if (tensor.axis() != 0) return tensor.elements();
  return tensor.elements() / graph.batch() * live_rows;
}

size_t live_bytes(const Graph& graph, const Value& tensor, int live_rows) {
  return live_elements(graph, tensor, live_rows) / columns_of(tensor) * row_bytes(tensor);
}

/// What underflow can cost. A GPU may flush an f32 subnormal to zero.
double underflow_of(DType type) {
  if (is_discrete(type)) return 0;
  return type == DType::f16 ? 0x1p-25 : std::numeric_limits<float>::min();
}

/// The live rows of one tensor.
struct Sample {
  Doubles actual, reference;
  Doubles row_rounding;  ///< See Rounding::rows.

  [[nodiscard]] Comparison compared(const Value& value) const {
    Comparison result =
        compare(actual, reference, columns_of(value), {underflow_of(value.dtype), row_rounding});
    if (is_discrete(value.dtype) && result.max_abs > 0)
      result.worst_element = std::numeric_limits<double>::infinity();
    return result;
  }
};

/// One tensor's comparison over any number of draws.
struct Tally {
  void add(const Value& value, const Sample& sample) {
    const auto append = [](Doubles& to, const Doubles& from) {
      to.insert(to.end(), from.begin(), from.end());
    };
    append(pooled.actual, sample.actual);
    append(pooled.reference, sample.reference);
    append(pooled.row_rounding, sample.row_rounding);
    if (pooled.actual.size() >= kPooledElements) finish(value);
  }

  const Comparison& finish(const Value& value) {
    total.name = value.name;
    total.merge(pooled.compared(value));
    pooled = {};
    return total;
  }

  Sample pooled;
  Comparison total;
};

/// Values that are judged together, and the operation that stores them.
struct Stage {
  std::vector<ValueId> values;
  std::string label;  ///< Empty for the outputs that are copies of inputs or weights.
};

std::vector<Stage> stages_of(const Graph& graph, const Table& table) {
  std::vector<Stage> stages;
  std::set<ValueId> left(graph.outputs.begin(), graph.outputs.end());
  for (const Operation& operation : table.operations) {
    Stage stage{.label = operation.label};
    for (const auto& [id, operand] : operation.values()) {
      stage.values.push_back(id);
      left.erase(id);
    }
    if (!stage.values.empty()) stages.push_back(std::move(stage));
  }
  if (!left.empty()) stages.push_back({{left.begin(), left.end()}, ""});
  return stages;
}

class Tester {
 public:
  Tester(Harness& harness, int live_rows)
      : harness_(harness),
        graph_(harness.graph()),
        live_rows_(live_rows),
        stages_(stages_of(graph_, harness.session().plan().table)),
        outputs_(graph_.outputs.begin(), graph_.outputs.end()) {}

  void add_draw(const DataSource& data) {
    harness_.load(data);
    Observed observed = run(data);
    const Reference reference(graph_, data, observed);
    std::map<ValueId, Sample> doubtful;
    std::set<ValueId> deep = outputs_;  // Those whose reference from the inputs is still unknown.
    for (const Stage& stage : stages_) {
      Evaluation own = reference.evaluate(stage.values, Start::own_operands);
      for (const ValueId id : stage.values) {
        Sample sample = sample_of(id, observed, std::move(own.values.at(id)));
        const bool passed = passes(id, sample, reference);
        if (!own.read_observed && deep.erase(id) != 0) from_inputs_[id].add(value(id), sample);
        if (!passed && value(id).dtype == DType::i32) {
          // The reference must not use a wrong integer as an index.
          if (deep.erase(id) != 0) from_inputs_[id].add(value(id), sample);
          observed.erase(id);
        }
        if (passed || !own.read_observed || is_discrete(value(id).dtype)) {
          own_[id].add(value(id), sample);
        } else {
          doubtful[id] = std::move(sample);
          deep.insert(id);
        }
      }
    }
    Evaluation whole = reference.evaluate({deep.begin(), deep.end()}, Start::inputs);
    for (const ValueId id : deep) {
      const Sample sample = sample_of(id, observed, std::move(whole.values.at(id)));
      if (outputs_.contains(id)) from_inputs_[id].add(value(id), sample);
      // An operation may read a more exact operand than the stored one, such as a residual in f32.
      // So a tensor is also right if it matches the reference from the inputs.
      if (doubtful.contains(id))
        own_[id].add(value(id), sample.compared(value(id)).passed() ? sample : doubtful[id]);
    }
  }

  TestReport report() {
    TestReport report;
    for (const Stage& stage : stages_) {
      for (const ValueId id : stage.values) {
        const Comparison& tensor = report.tensors.emplace_back(own_[id].finish(value(id)));
        if (tensor.passed() || !report.passed()) continue;
        report.first_divergence =
            quote(tensor.name) + (stage.label.empty() ? "" : ", from " + stage.label);
      }
    }
    for (const ValueId id : graph_.outputs)
      report.outputs.push_back(from_inputs_[id].finish(value(id)));
    return report;
  }

 private:
  [[nodiscard]] const Value& value(ValueId id) const { return graph_.values.at(id); }

  /// Activations share buffers, so they are read between the operations of a first run. The outputs
  /// come from a second one, in which the events alone order the tasks.
  Observed run(const DataSource& data) {
    Observed observed;
    const auto is_activation = [&](ValueId id) { return !outputs_.contains(id); };
    if (std::ranges::any_of(stages_, [&](const Stage& stage) {
          return std::ranges::any_of(stage.values, is_activation);
        })) {
      harness_.run_by_operation(live_rows_, [&](const Operation& operation) {
        for (const auto& [id, operand] : operation.values()) {
          if (is_activation(id))
            observed[id] = live_part(id, harness_.result_of(operation, id, operand));
        }
      });
      harness_.load_state(data);
    }
    harness_.run(live_rows_);
    for (size_t i = 0; const HostTensor& output : harness_.outputs()) {
      const ValueId id = graph_.outputs[i];
      observed[id] = live_part(id, output);
      if (!harness_.untouched(i++, live_bytes(graph_, value(id), live_rows_)))
        own_[id].total.stray_write = from_inputs_[id].total.stray_write = true;
    }
    return observed;
  }

  /// The reference computes every row, so the others become zeros, which are valid as indices too.
  [[nodiscard]] HostTensor live_part(ValueId id, const HostTensor& tensor) const {
    const std::shared_ptr<char[]> data = std::make_unique<char[]>(tensor.info.bytes());
    std::copy_n(tensor.data.get(), live_bytes(graph_, value(id), live_rows_), data.get());
    return {tensor.info, data};
  }

  [[nodiscard]] Sample sample_of(ValueId id, const Observed& observed, Doubles reference) const {
    const size_t count = live_elements(graph_, value(id), live_rows_);
    Sample sample{to_doubles(observed.at(id)), std::move(reference),
                  Doubles(count / columns_of(value(id)))};
    sample.actual.resize(count);
    sample.reference.resize(count);
    // What an op does not write is still NaN in an output, but may be anything in a shared buffer.
    if (outputs_.contains(id)) return sample;
    for (size_t i = 0; i < count; ++i) {
      if (is_untouched(sample.reference[i])) sample.actual[i] = NAN;
    }
    return sample;
  }

  /// Measures the rounding of the sample's rows, if the verdict may turn on that.
  bool passes(ValueId id, Sample& sample, const Reference& reference) const {
    const Comparison first = sample.compared(value(id));
    const bool may_pass = first.passed_as_a_whole() || sample.actual.size() < kPooledElements;
    if (first.worst_row <= kRowBound || !may_pass || is_discrete(value(id).dtype))
      return first.passed();
    const size_t columns = columns_of(value(id));
    for (u64 seed = 0; seed < kJitters; ++seed) {
      const Doubles moved = reference.evaluate({id}, Start::own_operands, seed).values.at(id);
      for (size_t i = 0; i < sample.reference.size(); ++i) {
        const double change = moved[i] - sample.reference[i];
        if (std::isfinite(change)) sample.row_rounding[i / columns] += change * change;
      }
    }
    for (double& row : sample.row_rounding) row = kJitterMargin * std::sqrt(row / kJitters);
    return sample.compared(value(id)).passed();
  }

  Harness& harness_;
  const Graph& graph_;
  int live_rows_;
  std::vector<Stage> stages_;
  std::set<ValueId> outputs_;
  std::map<ValueId, Tally> own_, from_inputs_;
};

}  // namespace

TestReport run_test(Harness& harness, std::span<const DataSource> draws, int live_rows) {
  if (harness.graph().outputs.empty()) fail("the graph has no output to test");
  Tester tester(harness, live_rows);
  for (const DataSource& data : draws) tester.add_draw(data);
  return tester.report();
}

std::vector<DataSource> random_draws(const Graph& graph, int live_rows) {
  const bool few = std::ranges::any_of(graph.layers, [&](const Layer& layer) {
    const Value& value = graph.values[layer.output];
    return value.dtype != DType::i32 && live_elements(graph, value, live_rows) < kFewResults;
  });
  std::vector<DataSource> draws;
  for (u64 seed = few ? kFewResults : 1; seed-- > 0;) draws.push_back(random_data(seed));
  return draws;
}

}  // namespace mpk
