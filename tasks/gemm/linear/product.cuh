// What the ways to multiply one stage have in common.
#pragma once

#include "tasks/gemm/linear/params.h"
#include "tasks/pipeline/pipeline.cuh"

namespace mpk::linear {

enum class Method { warp, warpgroup, warp_narrow, warpgroup_widened, warpgroup_fp8 };

/// The longest run of K over which no scale of either operand changes.
MPK_HOST_DEVICE constexpr int scale_span(const Variant& v) {
  return lesser(v.scales == kAbsent ? 128 : v.group,
                v.input_scales == kAbsent ? 128 : v.input_group);
}

MPK_HOST_DEVICE constexpr Method method_of(TaskSet set, const Variant& v) {
  const bool has_wgmma = set == TaskSet::hopper;
  if (v.weights == kAbsent) return has_wgmma ? Method::warpgroup : Method::warp;
  // From 32 rows on, mma.sync is bound by each warp's loads of the inputs. WGMMA shares those.
  if (has_wgmma && v.widens() && v.mma_blocks() > 2 && v.fold() == 1 &&
      (v.scales == kAbsent || v.scales_as_it_widens()))
    return Method::warpgroup_widened;
  const bool fp8 = bits_of(v.type) == 8 && bits_of(v.weights) == 8 && scale_span(v) >= 32;
  return has_wgmma && fp8 ? Method::warpgroup_fp8 : Method::warp_narrow;
}

/// `add` takes this warp's share of a stage, whose blocks have `lines` lines, into the sums, and
/// `finish` completes them. A stager calls `publish_inputs` after its stores.
template <Method M, Config C, Variant V>
struct Product;

/// Base of a product that has read its stage when `add` returns.
template <Config C, Variant V>
struct SynchronousProduct {
  static constexpr bool kAsynchronous = false;
  static MPK_DEVICE void publish_inputs() {}
  static MPK_DEVICE void finish(Sums<V>& /*sums*/) {}
};

/// Of the input lines of a step that this warp multiplies.
template <Variant V>
MPK_DEVICE int first_input_line(Thread me) {
  if constexpr (V.halves_rows()) return me.warp / 4 * V.batch_tile / 2;
  return constant<V>().first_fold(me.warp % 4) * V.batch_tile;
}

/// Of the weight lines of a step, in one of this warp's tiles.
template <Variant V>
MPK_DEVICE u32 first_weight_line(Thread me, int tile) {
  return constant<V>().tile_line(me.warp % V.line_warps(), tile);
}

/// Which halves of a tile's 16 lines hold weights.
class LiveHalves {
 public:
  MPK_DEVICE LiveHalves(bool first, bool second) : bits_((first ? 1 : 0) | (second ? 2 : 0)) {}
  [[nodiscard]] MPK_DEVICE bool has(int half) const { return (bits_ & 1 << half) != 0; }

 private:
  int bits_;
};

/// For the 16 weight lines from `line` of a step on.
template <Variant V>
MPK_DEVICE LiveHalves live_lines(u32 line, int lines) {
  const auto is_live = [&](u32 own) {
    return own < V.step_weight_lines() && own % V.weight_rows < lines;
  };
  return {is_live(line), is_live(line + 8)};
}

/// Whether input lines [8 block, 8 block + 8) meet weight lines [line, line + 16) on the diagonal
/// of a fold.
template <Variant V>
MPK_DEVICE bool on_diagonal(int line, int block) {
  if constexpr (V.fold() == 1 || V.mma_blocks() == 1 || V.widens()) return true;
  return block >= line / V.weight_rows * V.batch_tile / 8 &&
         block <= (line + 15) / V.weight_rows * V.batch_tile / 8 + (V.batch_tile - 1) / 8;
}

}  // namespace mpk::linear
