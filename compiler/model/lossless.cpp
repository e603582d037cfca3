#include "compiler/model/lossless.h"

#include "compiler/lower/cost.h"
#include "compiler/lower/linear_weights.h"
#include "compiler/model/layer_tensors.h"
#include "compiler/ops/op.h"
#include "tasks/formats/numbers.h"
#include "tasks/gemm/linear/lossless_job.h"

namespace mpk {
namespace {

constexpr i64 kSampledBands = 8;    ///< Of eight rows,
constexpr i64 kSampledBlocks = 16;  ///< and of each band's blocks.
/// A spilled piece is read on demand, which takes as long as packing saves on about this many.
constexpr i64 kPiecesPerSpill = 64;

bool packs_badly(const LazyTensor& matrix, int block_k) {
  const i64 bands = rows_of(matrix.info) / linear::kRowGroup;
  const i64 depth = columns_of(matrix.info);
  const i64 blocks = ceil_div(depth, block_k);
  const int pitch = linear::kRowGroup * linear::lossless::format_with(block_k).line_bytes();
  std::vector<linear::lossless::Header> packed(pitch / linear::kHeaderBytes);
  std::vector<u16> piece(i64{linear::kRowGroup} * block_k);
  const linear::lossless::PackJob job{.source = reinterpret_cast<const char*>(piece.data()),
                                      .packed = reinterpret_cast<char*>(packed.data()),
                                      .rows = linear::kRowGroup,
                                      .depth = block_k,
                                      .block_k = block_k};
  i64 pieces = 0;
  u32 spills = 0;
  for (i64 band = 0; band < bands; band += ceil_div(bands, kSampledBands)) {
    for (i64 block = 0; block < blocks; block += ceil_div(blocks, kSampledBlocks), ++pieces) {
      for (i64 i = 0; i < std::ssize(piece); ++i) {
        const i64 row = band * linear::kRowGroup + i / block_k;
        const i64 column = block * block_k + i % block_k;
        piece[i] = column < depth ? to_bf16(matrix.peek(row * depth + column)) : 0;
      }
      job.run(0, [&] { return spills++; });
    }
  }
  return spills > 1 && spills * kPiecesPerSpill > pieces;
}

}  // namespace

bool packing_pays(const Graph& graph) {
  double saved_bytes = 0;
  int products = 0;
  for (const Layer& layer : graph.layers) {
    if (layer.op->name != "linear" && layer.op->name != "grouped_linear") continue;
    saved_bytes += static_cast<double>(graph.values[layer["weight"]].elements()) / 2;
    ++products;
  }
  return saved_bytes > products * cost::kLosslessBytes;
}

void declare_lossless(Json& weights) {
  for (Json& weight : weights) {
    if (get(weight, "shape").size() > 1) weight.emplace("lossless", true);
  }
}

void keep_bad_matrices_plain(const Checkpoint& checkpoint, Json& graph) {
  Json& weights = graph["weights"];
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const std::string pattern = pattern_of(name, weights, graph["dims"]["layers"]);
    if (!is_float(tensor.info.dtype) || tensor.info.shape.size() < 2 || !weights.contains(pattern))
      continue;
    const Json& declared = weights[weights.contains(name) ? name : pattern];
    if (declared.value("dtype", graph.value("dtype", Json("bf16"))) != "bf16") continue;
    Value value{tensor.info};
    value.dtype = DType::bf16;
    value.lossless = true;
    const int block_k = lossless_block(value);
    if (block_k == 0 || !packs_badly(tensor, block_k)) continue;
    if (!weights.contains(name)) weights[name] = Json(weights[pattern]);
    weights[name].erase("lossless");
  }
}

}  // namespace mpk
