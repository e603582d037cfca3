#include "compiler/lower/full_attention.h"

#include <algorithm>
#include <bit>

#include "compiler/lower/cost.h"
#include "compiler/lower/formula.h"

namespace mpk {
namespace {

/// A product's prologue can join this many slices of the keys.
constexpr i64 kMostKeySlices = 5;

/// The time in which one SM reads one row's keys and values.
double row_ns(const FullAttention& attention, std::span<const Value> values) {
  const i64 bytes = attention.head_size * size_of(values[attention.views[1].value].dtype) +
                    attention.shape.back() * size_of(values[attention.views[2].value].dtype);
  return static_cast<double>(bytes * attention.keys()) / cost::kL2BytesPerNs;
}

struct FullAttentionWork final : Work {
  FullAttention attention;
  int slices = 1;

  [[nodiscard]] std::vector<ValueId> reads() const override {
    std::vector<ValueId> ids(attention.views.size());
    std::ranges::transform(attention.views, ids.begin(), &View::value);
    return ids;
  }

  void tile(std::span<const Work* const> /*wave*/, TableBuilder& builder) const override {
    const Stored output = builder.stored(result);
    full::Variant v{
        .head_size = attention.head_size,
        .value_size = static_cast<int>(attention.shape.back()),
        .causal_rows = attention.causal ? static_cast<int>(attention.shape.end()[-2]) : 0,
        .slice_stride =
            slices > 1 ? static_cast<int>(columns_of(builder.value(result))) / slices : 0,
        .output = output.type};
    OperationSpec operation{
        .label = label,
        .shape_of = result,
        .operands = {{full::kOutput, output.buffer}},
        .scalars = {{full::kScale, std::bit_cast<int>(static_cast<float>(attention.scale))}}};
    const std::array walks{&v.query, &v.key, &v.value, &v.mask};
    for (int i = 0; i < std::ssize(attention.views); ++i) {
      const View& view = attention.views[i];
      const Stored stored = builder.stored(view.value);
      *walks.at(i) =
          walk_of(view, attention.columns(i), columns_of(builder.value(view.value))).value();
      walks.at(i)->type = stored.type;
      walks.at(i)->operand = full::kQuery + i;
      operation.operands[full::kQuery + i] = stored.buffer;
    }
    const auto rows = static_cast<int>(attention.rows());
    const auto keys = static_cast<int>(attention.keys());
    const int depth = ceil_div(keys, slices);
    const int share = ceil_div(rows * slices, builder.machine().workers);
    v.vector = v.key.is_aligned() && v.value.is_aligned() ? 8 : 1;
    v.key_lanes = lesser(covering_lanes(greater(v.head_size, v.value_size) / v.vector), 32);
    v.lanes = std::clamp(kMathThreads / covering_lanes(share), v.key_lanes,
                         covering_lanes(i64{v.key_lanes} * depth));
    operation.variant = TaskVariant(v);
    builder.add_operation(std::move(operation));
    const int step = round_up(share, kMathThreads / v.lanes);
    for (int row = 0; row < rows; row += step) {
      const int count = lesser(step, rows - row);
      for (int slice = 0; slice < slices; ++slice) {
        const int first = slice * depth;
        builder.add_task({row, count, 0, v.value_size, first, lesser(depth, keys - first), slice},
                         cost::kTaskNs + count * row_ns(attention, builder.values()) / slices);
      }
    }
  }
};

/// Reads through the views that come before it.
void absorb_views(FullAttention& attention, const Lowering& lowering) {
  for (size_t i = 0; i < attention.views.size(); ++i) {
    View& view = attention.views[i];
    const Described* described = lowering.described(view.value);
    if (described == nullptr || !described->mapping.is_view()) continue;
    const std::optional<View> both = compose(view, described->mapping.views[0]);
    if (!both) continue;
    const Value& source = lowering.value(both->value);
    if (is_float(source.dtype) && walk_of(*both, attention.columns(i), columns_of(source)))
      view = *both;
  }
}

/// The mean of the slices' results, each weighted by its softmax's denominator.
Mapping joined_slices(ValueId parts, const Shape& shape, int slices, i64 stride) {
  using formula::kAdd;
  Mapping mapping = Mapping::over(shape);
  const auto read = [&](i64 column, i64 step) {
    return mapping.read(
        strided_view(parts, {mapping.rows, mapping.columns}, {slices * stride, step}, column));
  };
  const auto logarithm = [&](int slice) { return read(slice * stride + stride - 8, 0); };
  int largest = logarithm(0);
  for (int s = 1; s < slices; ++s) largest = mapping.apply(formula::kMax, largest, logarithm(s));
  int sum = 0;
  int total = 0;
  for (int s = 0; s < slices; ++s) {
    const int share =
        mapping.apply(formula::kExp, mapping.apply(formula::kSubtract, logarithm(s), largest));
    const int term = mapping.apply(formula::kMultiply, share, read(s * stride, 1));
    sum = s == 0 ? term : mapping.apply(kAdd, sum, term);
    total = s == 0 ? share : mapping.apply(kAdd, total, share);
  }
  mapping.result = mapping.apply(formula::kDivide, sum, total);
  mapping.prune();
  return mapping;
}

}  // namespace

void emit_full_attention(const Layer& layer, const FullAttention& attention, Lowering& lowering) {
  FullAttentionWork work;
  work.attention = attention;
  absorb_views(work.attention, lowering);
  // Idle workers take slices of the keys, as long as that saves more than a hand-off.
  const double ns = row_ns(attention, lowering.values());
  const i64 most = lesser(lowering.machine().workers / attention.rows(), kMostKeySlices);
  if (most < 2 || ns - ns / static_cast<double>(most) < cost::kHandOffNs) {
    lowering.emit(layer, work);
    return;
  }
  work.slices = static_cast<int>(ceil_div(attention.keys(), ceil_div(attention.keys(), most)));
  const i64 stride = round_up(attention.shape.back(), 8) + 8;
  Value parts = lowering.value(layer.output);
  parts.dtype = DType::f32;
  parts.shape.back() = work.slices * stride;
  const ValueId id = lowering.add_value(parts);
  lowering.emit(layer.label, id, std::make_shared<FullAttentionWork>(work));
  emit_mapping(layer, joined_slices(id, attention.shape, work.slices, stride), lowering);
}

}  // namespace mpk
