// The ops that a graph defines for itself, under "ops".
#pragma once

#include <deque>

#include "compiler/graph/dims.h"
#include "compiler/ops/op.h"

namespace mpk {

constexpr size_t kMaxCustomOps = 256;

class CustomOp : public Op {
 public:
  struct Output {
    Shape shape;
    std::string like;  ///< Or else the field whose shape it has.
    DType type = kAbsent;
  };

  /// Reads the `index`th entry of "ops". It opens no file.
  CustomOp(int index, const std::string& name, const Json& json, const Dims& dims);
  CustomOp(const CustomOp&) = delete;
  CustomOp& operator=(const CustomOp&) = delete;

  /// The declaration of the function that its source must define.
  [[nodiscard]] std::string signature() const;

  int index;
  std::string source;  ///< As the graph names it.
  int parts = 1;
  std::map<std::string_view, Output> outputs;
  /// A formula for each output and each state, or none at all.
  std::map<std::string_view, std::string> formulas;

 private:
  void add_field(const Json& field_name, Field::Kind kind);
  void read_formulas(const Json& json);
  void add_output(const Json& json, const Dims& dims);

  std::deque<std::string> names_;  ///< Its own and its fields', which `Op` only views.
};

}  // namespace mpk
