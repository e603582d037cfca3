#include "compiler/model/lossless.h"

#include "compiler/lower/linear_weights.h"
#include "compiler/model/layer_tensors.h"
#include "tasks/gemm/linear/lossless_job.h"

namespace mpk {
namespace {

constexpr i64 kSampledBands = 8;    ///< Of eight rows,
constexpr i64 kSampledBlocks = 16;  ///< and of each band's blocks.
/// A spilled piece is read on demand, which takes as long as packing saves on about this many.
constexpr i64 kPiecesPerSpill = 64;

bool packs_badly(const HostTensor& matrix, int block_k) {
  const i64 bands = rows_of(matrix.info) / linear::kRowGroup;
  const i64 blocks = ceil_div(columns_of(matrix.info), block_k);
  const int pitch = linear::kRowGroup * linear::lossless::format_with(block_k).line_bytes();
  std::vector<linear::lossless::Header> packed(pitch / linear::kHeaderBytes);
  linear::lossless::PackJob job{.packed = reinterpret_cast<char*>(packed.data()),
                                .rows = linear::kRowGroup,
                                .depth = static_cast<int>(columns_of(matrix.info)),
                                .block_k = block_k};
  i64 pieces = 0;
  u32 spills = 0;
  for (i64 band = 0; band < bands; band += ceil_div(bands, kSampledBands)) {
    job.source = matrix.data.get() + band * linear::kRowGroup * job.source_pitch();
    for (i64 block = 0; block < blocks; block += ceil_div(blocks, kSampledBlocks), ++pieces)
      job.run(block, [&] { return spills++; });
  }
  return spills > 1 && spills * kPiecesPerSpill > pieces;
}

}  // namespace

void declare_lossless(Json& weights) {
  for (Json& weight : weights) {
    if (get(weight, "shape").size() > 1) weight.emplace("lossless", true);
  }
}

void keep_bad_matrices_plain(const Checkpoint& checkpoint, Json& graph) {
  Json& weights = graph["weights"];
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const std::string pattern = pattern_of(name, weights, graph["dims"]["layers"]);
    if (!tensor.is_as_stored || tensor.info.shape.size() < 2 || !weights.contains(pattern))
      continue;
    Value value{tensor.info};
    value.lossless = true;
    const int block_k = lossless_block(value);
    if (block_k == 0 || !packs_badly(tensor.read(), block_k)) continue;
    if (!weights.contains(name)) weights[name] = Json(weights[pattern]);
    weights[name].erase("lossless");
  }
}

}  // namespace mpk
