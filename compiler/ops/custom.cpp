#include "compiler/ops/custom.h"

#include <algorithm>
#include <bit>

#include "compiler/lower/builder.h"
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

TensorInfo infer_first(const Layer& layer, const Graph& graph) {
  return *infer_output(kFirstOutput, layer, graph);
}

Doubles refuse_reference(const Layer& layer, const Graph& /*graph*/, Operands& /*operands*/) {
  fail("{} is CUDA code, for which test mode has no reference", layer.label);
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
         .reference = refuse_reference,
         .lower = lower_layer,
         .infer_result = infer_output},
      index(index) {
  Op::name = names_.emplace_back(as_identifier(name, "its name"));
  allow_keys(as_object(json, "it"), {"source", "inputs", "state", "outputs", "numbers", "parts"});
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
