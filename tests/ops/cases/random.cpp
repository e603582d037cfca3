#include <algorithm>
#include <random>

#include "runtime/io/json.h"
#include "tests/ops/cases/cases.h"

namespace mpk::test {
namespace {

constexpr std::array kBatches{1, 2, 3, 9, 17, 64, 200};
constexpr std::array kWorkers{1, 7, 131, 132};
constexpr std::array kSizes{1, 12, 576, 1003, 5120, 8, 64, 130, 256, 2048};
/// Multiply-adds in one linear. It keeps the tests quick under sanitizers.
constexpr i64 kMostWork = 14'000'000;

class GraphMaker {
 public:
  GraphMaker(int seed, bool stateful)
      : random_(seed),
        stateful_(stateful),
        batch_(kBatches[seed % kBatches.size()]),
        type_(seed % 5 == 4 ? "f16" : "bf16") {
    graph_ = {{"version", 1}, {"dims", {{"batch", batch_}}}, {"weights", Json::object()}};
  }

  GraphCase make(int workers) {
    add_input(pick(kSizes));
    for (size_t count = (stateful_ ? 12 : 3) + below(8); graph_["layers"].size() < count;) {
      add_layers();
      if (stateful_) (one_in(3) ? add_attention(any_tensor()) : use_state(any_tensor()));
    }
    for (const Tensor& tensor : tensors_) {
      if (!tensor.read || one_in(6)) graph_["outputs"].push_back(tensor.name);
    }
    return {graph_.dump(), workers, one_in(3) ? 1 + below(batch_) : batch_};
  }

 private:
  struct Tensor {
    std::string name;
    int width;
    /// Rounding errors grow through products of activations, and a narrow row that cancels to
    /// almost nothing is noise to a norm or a product. The bounds are for well-conditioned graphs.
    int products = 0;
    bool narrow = false;
    bool read = false;
  };

  int below(size_t count) { return static_cast<int>(random_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  template <class Items>
  int pick(const Items& items) {
    return items[below(items.size())];
  }

  int add_input(int width) {
    const std::string name = "in" + std::to_string(tensors_.size());
    graph_["inputs"][name] = {{"shape", {"batch", width}}, {"dtype", type_}};
    tensors_.push_back({name, width});
    return static_cast<int>(tensors_.size()) - 1;
  }

  std::string add_weight(const Shape& shape, const std::string& type) {
    std::string name = "w" + std::to_string(graph_["weights"].size());
    graph_["weights"][name] = {{"shape", shape}, {"dtype", type}};
    return name;
  }

  /// Mostly a recent tensor, so that forks nest.
  int any_tensor() {
    const int count = static_cast<int>(tensors_.size());
    return one_in(3) ? below(count) : count - 1 - below(std::min(count, 2));
  }

  /// A tensor to join with, which may be the one that it is joined to.
  int tensor_of_width(int width, int most_products) {
    std::vector<int> matches;
    for (int t = 0; t < std::ssize(tensors_); ++t) {
      if (tensors_[t].width == width && tensors_[t].products <= most_products) matches.push_back(t);
    }
    return matches.empty() ? add_input(width) : pick(matches);
  }

  int emit(Json layer, const std::map<std::string, int>& operands, int width) {
    Tensor result{"t" + std::to_string(tensors_.size()), width, 0, width < 8};
    for (const auto& [field, t] : operands) {
      layer[field] = tensors_[t].name;
      tensors_[t].read = true;
      result.products = std::max(result.products, tensors_[t].products);
      result.narrow |= tensors_[t].narrow;
    }
    if (layer["op"] == "silu_mul" || layer["op"] == "attention") ++result.products;
    layer["output"] = result.name;
    if (one_in(10) && !layer.contains("dtype")) layer["dtype"] = "f32";
    graph_["layers"].push_back(layer);
    tensors_.push_back(result);
    return static_cast<int>(tensors_.size()) - 1;
  }

  int output_width(int input) {
    const i64 most = kMostWork / (i64{batch_ + 4} * tensors_[input].width);
    for (;;) {
      const int width = one_in(2) ? tensors_[any_tensor()].width : pick(kSizes);
      if (width <= most) return width;
    }
  }

  int add_linear(int input, int width, bool with_residual) {
    Json layer{{"op", "linear"}, {"weight", add_weight({width, tensors_[input].width}, type_)}};
    if (one_in(3)) layer["bias"] = add_weight({width}, one_in(2) ? "f32" : type_);
    std::map<std::string, int> operands{{"input", input}};
    if (with_residual) operands["residual"] = tensor_of_width(width, 1);
    return emit(layer, operands, width);
  }

  void add_silu_mul(int input) {
    const int width = output_width(input);
    const Json op{{"op", "silu_mul"}};
    if (one_in(3)) {
      emit(op, {{"gate", input}, {"up", tensor_of_width(tensors_[input].width, 0)}},
           tensors_[input].width);
    } else if (one_in(2)) {
      emit(op, {{"input", add_linear(input, 2 * width, false)}}, width);
    } else {
      emit(op, {{"gate", add_linear(input, width, false)}, {"up", add_linear(input, width, false)}},
           width);
    }
  }

  void add_layers() {
    const int input = any_tensor();
    const Tensor tensor = tensors_[input];
    const int kind = below(6);
    if (kind == 0 && !tensor.narrow) {
      const std::string gain = add_weight({tensor.width}, one_in(6) ? "f32" : type_);
      emit({{"op", "rmsnorm"}, {"weight", gain}}, {{"input", input}}, tensor.width);
    } else if (kind == 1) {
      emit({{"op", "residual"}}, {{"input", input}, {"residual", tensor_of_width(tensor.width, 1)}},
           tensor.width);
    } else if (kind == 2 && tensor.products == 0 && !tensor.narrow) {
      add_silu_mul(input);
    } else {
      const int width = output_width(input);
      add_linear(input, width, one_in(3));
    }
  }

  /// Reads a state or stores into it, in any order, so that all three hazards come up.
  void use_state(int input) {
    const int width = tensors_[input].width;
    const std::string name = "state" + std::to_string(width);
    graph_["state"][name] = {{"shape", {"batch", width}},
                             {"dtype", one_in(2) || type_ == "f16" ? type_ : "f32"}};
    for (int uses = 1 + below(3); uses-- > 0;) {
      if (one_in(2) && tensors_[input].products == 0 && !tensors_[input].narrow) {
        graph_["layers"].push_back(
            {{"op", "store"}, {"input", tensors_[input].name}, {"output", name}});
      } else {
        input = emit({{"op", "residual"}, {"residual", name}}, {{"input", input}}, width);
      }
    }
  }

  void add_attention(int input) {
    if (tensors_[input].products > 0 || tensors_[input].narrow) return;
    const int sequences = 1 + batch_ % 5;
    const Json integers{{"shape", {sequences}}, {"dtype", "i32"}};
    Json& inputs = graph_["inputs"];
    inputs["starts"] = inputs["positions"] = inputs["pages"] = integers;
    inputs["positions"]["row_starts"] = "starts";
    inputs["pages"]["shape"].push_back(6);
    Json layer{
        {"op", "attention"}, {"positions", "positions"}, {"pages", "pages"}, {"head_size", 64}};
    for (const std::string field : {"key_cache", "value_cache"}) {
      const std::string name = field + std::to_string(below(2));
      graph_["state"][name] = {{"shape", {6 * sequences, 64, 64}}, {"dtype", type_}};
      layer[field] = name;
    }
    // Large scores would magnify the rounding of queries and keys.
    const std::string gain = add_weight({tensors_[input].width}, type_);
    graph_["weights"][gain]["std"] = 0.7;
    input = emit({{"op", "rmsnorm"}, {"weight", gain}}, {{"input", input}}, tensors_[input].width);
    const auto project = [&](int width) {
      const Json weight = add_weight({width, tensors_[input].width}, type_);
      return emit({{"op", "linear"}, {"weight", weight}, {"dtype", type_}}, {{"input", input}},
                  width);
    };
    const int width = 64 * (1 + below(3));
    std::map<std::string, int> operands{
        {"query", project(width)}, {"key", project(64)}, {"value", project(64)}};
    if (one_in(2)) {
      const Json rope{{"op", "rope"},
                      {"positions", "positions"},
                      {"head_size", 64},
                      {"theta", 1e4},
                      {"dtype", type_}};
      for (const char* field : {"query", "key"})
        operands[field] = emit(rope, {{"input", operands[field]}}, tensors_[operands[field]].width);
    }
    emit(layer, operands, width);
  }

  std::mt19937 random_;
  bool stateful_;
  int batch_;
  std::string type_;
  Json graph_;
  std::vector<Tensor> tensors_;
};

}  // namespace

GraphCase random_case(int seed) {
  return GraphMaker(seed, false).make(kWorkers[seed % kWorkers.size()]);
}

GraphCase random_stateful_case(int seed) {
  return GraphMaker(seed, true).make(kWorkers[seed % kWorkers.size()]);
}

}  // namespace mpk::test
