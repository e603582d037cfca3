// How the types and scales of a product's operands become a linear task's variant and buffers.
#pragma once

#include "compiler/lower/builder.h"
#include "runtime/io/scaled.h"
#include "tasks/gemm/linear/params.h"

namespace mpk {

/// Throws unless a linear task can multiply these two.
void check_linear_types(const std::vector<Value>& values, ValueId input, ValueId weight);

/// The type in which the input meets the weight. An f32 input is rounded to it.
DType staged_type(const Value& input, const Value& weight);

/// Of the product, where a layer names none.
DType product_type(const Value& input, const Value& weight);

/// The values in a block if the weight is packed losslessly, or else 0.
int lossless_block(const Value& weight);

/// A variant with only the types and scales of these operands set.
linear::Variant linear_types(std::span<const Value> values, ValueId input, ValueId weight);

/// Rows of a weight and values of a bias, from `first_row` on in each matrix.
struct LinearSide {
  ValueId weight = kNoValue;
  ValueId bias = kNoValue;
  int first_row = 0;
};

struct PackedLinear {
  int weights = kNoBuffer;
  int bias = kNoBuffer;
  std::array<int, linear::kMaxLineScales> line_scales{};
};

/// Packs `width` rows of `main`, interleaved with as many of `up` if that has a weight.
PackedLinear pack_linear(const linear::Variant& types, const LinearSide& main, const LinearSide& up,
                         int width, TableBuilder& builder);

}  // namespace mpk
