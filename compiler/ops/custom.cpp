#include "compiler/ops/custom.h"

#include <algorithm>
#include <bit>

#include "compiler/lower/copy.h"
#include "compiler/lower/formula_text.h"
#include "compiler/ops/mapped.h"
#include "runtime/io/fail.h"
#include "tasks/custom/params.h"

namespace mpk {
namespace {

/// Every layer has this field, so the reader deals with it.
constexpr std::string_view kFirstOutput = "output";

const CustomOp& op_of(const Layer& layer) { return static_cast<const CustomOp&>(*layer.op); }

std::optional<TensorInfo> infer_output(std::string_view field, const Layer& layer,
                                       const Graph& graph) {
  const CustomOp::Output& output = op_of(layer).outputs.at(field);
  const Value& first = graph.values[layer[layer.op->fields.front().name]];
  return TensorInfo{{},
                    output.type == kAbsent ? first.dtype : output.type,
                    output.like.empty() ? output.shape : graph.values[layer[output.like]].shape};
}

/// The reference for an output or a state, which is `wanted`. A state's name means its old value.
Mapping reference_of(const Layer& layer, std::string_view field, const TensorInfo& wanted,
                     const std::vector<Value>& values) {
  return in_context("the reference for " + quote(field), [&] {
    const std::string& text = op_of(layer).formulas.at(field);
    const std::vector<std::string> names = names_in_formula(text);
    std::vector<NamedOperand> operands = named_operands(layer);
    std::erase_if(operands,
                  [&](const auto& own) { return std::ranges::count(names, own.name) == 0; });
    Constants numbers;
    for (const auto& [name, number] : layer.numbers) numbers.emplace(name, number);
    Mapped mapped = map_formula(text, operands, numbers, values);
    if (wanted.dtype == DType::i32) mapped.round_to_integers();
    if (checked_result(mapped, values).shape != wanted.shape)
      fail("it is {}, but must be {}", to_string(mapped.result.shape), to_string(wanted.shape));
    return mapped.mapping;
  });
}

ValueId written_to(const Layer& layer, std::string_view field) {
  if (field == kFirstOutput) return layer.output;
  return layer.updates.contains(field) ? layer.updates.at(field) : layer.result(field);
}

TensorInfo infer_first(const Layer& layer, const Graph& graph) {
  for (const auto& [field, text] : op_of(layer).formulas) {
    const bool is_state = layer[field] != kNoValue;
    reference_of(
        layer, field,
        is_state ? TensorInfo(graph.values[layer[field]]) : *infer_output(field, layer, graph),
        graph.values);
  }
  return *infer_output(kFirstOutput, layer, graph);
}

Doubles follow_formulas(const Layer& layer, const Graph& graph, Operands& operands) {
  if (op_of(layer).formulas.empty())
    fail(R"({} is CUDA code, and test mode needs its op to give a "reference")", layer.label);
  Doubles first;
  for (const auto& [field, text] : op_of(layer).formulas) {
    const ValueId id = written_to(layer, field);
    Doubles values = evaluate_mapping(reference_of(layer, field, graph.values[id], graph.values),
                                      graph, operands);
    if (id == layer.output) {
      first = std::move(values);
    } else {
      operands.give(id, std::move(values));
    }
  }
  return first;
}

/// Computes the formulas in place of the CUDA code. No state changes until all have read it.
void lower_formulas(const Layer& layer, Lowering& lowering) {
  std::map<ValueId, ValueId> new_states;
  for (const auto& [field, text] : op_of(layer).formulas) {
    ValueId id = written_to(layer, field);
    const auto work = std::make_shared<FormulaWork>();
    work->mapping = reference_of(layer, field, lowering.value(id), lowering.values());
    if (layer.updates.contains(field)) {
      Value next{TensorInfo(lowering.value(id))};
      next.axes = lowering.value(id).axes;
      id = new_states[id] = lowering.add_value(next);
    }
    lowering.emit(layer.label, id, work);
  }
  for (const auto& [state, source] : new_states) {
    CopyWork work;
    work.input = source;
    lowering.emit({.label = layer.label, .output = state, .updates = {{kFirstOutput, state}}},
                  work);
  }
}

custom::Matrix matrix_of(const TensorInfo& tensor) {
  const i64 columns = tensor.shape.size() > 1 ? tensor.shape.back() : columns_of(tensor);
  return {tensor.dtype, static_cast<int>(static_cast<i64>(tensor.elements()) / columns),
          static_cast<int>(columns)};
}

struct CustomWork final : Work {
  const CustomOp* op = nullptr;
  std::vector<ValueId> inputs, states, outputs;
  std::vector<float> numbers;

  [[nodiscard]] std::vector<ValueId> reads() const override { return inputs; }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    const Value& first = builder.value(result);
    custom::Variant variant{.op = op->index,
                            .parts = op->parts,
                            .row_step = static_cast<int>(rows_of(first) / matrix_of(first).rows),
                            .inputs = static_cast<int>(inputs.size()),
                            .numbers = static_cast<int>(numbers.size())};
    OperationSpec operation{.label = label, .shape_of = result};
    for (const std::vector<ValueId>* ids : {&inputs, &states, &outputs}) {
      for (const ValueId id : *ids) {
        operation.operands[variant.tensors] = builder.stored(id).buffer;
        variant.tensor[variant.tensors++] = matrix_of(builder.value(id));
      }
    }
    operation.variant = TaskVariant(variant);
    for (int i = 0; i < variant.numbers; ++i) operation.scalars[i] = std::bit_cast<int>(numbers[i]);
    builder.add_operation(std::move(operation));
    builder.add_small_tasks(rows_of(first), op->parts, 1);
  }
};

void lower_layer(const Layer& layer, Lowering& lowering) {
  if (!lowering.machine().has_kernel && !op_of(layer).formulas.empty()) {
    lower_formulas(layer, lowering);
    return;
  }
  CustomWork work;
  work.op = &op_of(layer);
  for (const Field& field : layer.op->fields) {
    if (field.kind == Field::real) {
      work.numbers.push_back(static_cast<float>(layer.number(field.name)));
    } else if (field.kind == Field::result) {
      work.outputs.push_back(layer.result(field.name));
    } else {
      (field.kind == Field::state ? work.states : work.inputs).push_back(layer[field.name]);
    }
  }
  work.outputs.insert(work.outputs.begin(), layer.output);
  lowering.emit(layer, work);
}

/// These names are written into CUDA source.
const std::string& as_identifier(const Json& value, std::string_view what) {
  const std::string& name = as_name(value, what);
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto fits = [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c);
  };
  if (is_digit(name.front()) || !std::ranges::all_of(name, fits)) {
    fail("{} must be a C identifier, but it is {}", what, quote(name));
  }
  return name;
}

}  // namespace

CustomOp::CustomOp(int index, const std::string& name, const Json& json, const Dims& dims)
    : Op{.infer = infer_first,
         .reference = follow_formulas,
         .lower = lower_layer,
         .infer_result = infer_output},
      index(index) {
  Op::name = names_.emplace_back(as_identifier(name, "its name"));
  allow_keys(as_object(json, "it"),
             {"source", "inputs", "state", "outputs", "numbers", "parts", "reference"});
  if (!require(json, "source").is_string()) fail("\"source\" must be a file's path");
  source = json["source"];
  if (json.contains("parts")) parts = static_cast<int>(dims.size(json["parts"], "\"parts\""));
  const auto entries = [&](const char* key, bool optional) -> const Json& {
    static const Json kNone = Json::array();
    if (optional && (!json.contains(key) || json[key] == kNone)) return kNone;
    return as_list(require(json, key), quote(key));
  };
  const Json& inputs = entries("inputs", false);
  const Json& states = entries("state", true);
  const Json& results = entries("outputs", false);
  const Json& numbers = entries("numbers", true);
  if (inputs.size() + states.size() + results.size() > kMaxOperands ||
      numbers.size() > kMaxScalars) {
    fail("it has more than the limit of {} tensors or {} numbers", kMaxOperands, kMaxScalars);
  }
  for (const Json& input : inputs) add_field(input, Field::activation);
  for (const Json& state : states) add_field(state, Field::state);
  for (const Json& output : results) {
    in_context(fmt::format("outputs[{}]", outputs.size()), [&] { add_output(output, dims); });
  }
  for (const Json& number : numbers) add_field(number, Field::real);
  if (json.contains("reference"))
    in_context("\"reference\"", [&] { read_formulas(json["reference"]); });
}

void CustomOp::read_formulas(const Json& json) {
  std::vector<std::string_view> written = keys_of(outputs);
  for (const Field& field : fields) {
    if (field.kind == Field::state) written.push_back(field.name);
  }
  allow_keys(as_object(json, "it"), written);
  for (const std::string_view field : written) {
    if (!require(json, field).is_string()) fail("{} must be a formula", quote(field));
    formulas[field] = require(json, field);
  }
}

void CustomOp::add_field(const Json& field_name, Field::Kind kind) {
  const std::string& field = names_.emplace_back(as_identifier(field_name, "a field's name"));
  if (std::ranges::count(layer_keys(*this), field) > 0 || field == "repeat" || field == "layers") {
    fail("its layers have the key {} already", quote(field));
  }
  fields.push_back({field, kind, kind == Field::result, kAnyType});
}

void CustomOp::add_output(const Json& json, const Dims& dims) {
  allow_keys(as_object(json, "it"), {"name", "shape", "dtype"});
  Output output;
  if (const Json& shape = require(json, "shape"); shape.is_string()) {
    output.like = shape;
    std::vector<Field> tensors = fields;
    std::erase_if(tensors, [](const Field& field) { return !field.is_tensor(); });
    const std::vector<std::string_view> known = keys_of_fields(tensors);
    if (std::ranges::count(known, output.like) == 0)
      fail_unknown("input or state", output.like, known);
  } else {
    for (const Json& size : as_list(shape, "\"shape\"")) {
      output.shape.push_back(dims.size(size, "a size"));
    }
  }
  if (json.contains("dtype")) output.type = as_dtype(json["dtype"]);
  if (is_narrow(output.type)) fail("it cannot be {}", to_string(output.type));
  if (!outputs.empty()) {
    add_field(require(json, "name"), Field::result);
  } else if (require(json, "name") != kFirstOutput) {
    fail("the first output must be named {}", quote(kFirstOutput));
  }
  outputs.emplace(outputs.empty() ? kFirstOutput : fields.back().name, output);
}

std::string CustomOp::signature() const {
  std::string text = fmt::format("__device__ void {}(mpk::Block block", name);
  const auto add = [&](Field::Kind kind, std::string_view type) {
    for (const Field& field : fields) {
      if (field.kind == kind) text += fmt::format(", {} {}", type, field.name);
    }
  };
  add(Field::activation, "mpk::Input");
  add(Field::state, "mpk::Output");
  text += fmt::format(", mpk::Output {}", kFirstOutput);
  add(Field::result, "mpk::Output");
  add(Field::real, "float");
  return text + ")";
}

}  // namespace mpk
