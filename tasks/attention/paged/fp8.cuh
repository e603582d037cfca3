// Widens the codes of an FP8 cache. Each 16-bit element holds a key's code in its low byte and the
// value's in its high one, so the cache lies as 16-bit keys do, and ldmatrix can transpose it.
#pragma once

#include "tasks/attention/paged/params.h"
#include "tasks/common/elements.cuh"

namespace mpk::attention {

MPK_DEVICE float cache_scale(const Descriptor& task, CacheScales which) {
  return load_element<DType::f32>(task.operands[kCacheScales].row(0), which);
}

/// A shift puts a code in a float's places, and a product corrects the exponent's bias. Any bits
/// give a finite result.
template <DType T>
MPK_DEVICE u32 widen_high_bytes(u32 word) {
  const u32 placed = (word & 0x80008000U) | (word & 0x7f007f00U) >> (T == DType::bf16 ? 4 : 1);
  return ptx::multiply_pairs<T>(placed, T == DType::bf16 ? 0x7b807b80U : 0x5c005c00U);
}

/// The keys among these bits of a cache. A NaN stays one.
template <Variant V>
MPK_DEVICE ptx::Bits128 keys_in(ptx::Bits128 bits) {
  if constexpr (V.fp8_cache) {
#pragma unroll
    for (u32& word : bits.word) {
      const u32 codes = word << 8;
      const u32 nans = ((codes & 0x7f007f00U) + 0x01000100U) & 0x80008000U;
      word = widen_high_bytes<V.type>(codes) | (nans - (nans >> 8));
    }
  }
  return bits;
}

template <Variant V>
MPK_DEVICE ptx::Bits128 values_in(ptx::Bits128 bits) {
  if constexpr (V.fp8_cache) {
#pragma unroll
    for (u32& word : bits.word) word = widen_high_bytes<V.type>(word);
  }
  return bits;
}

}  // namespace mpk::attention
