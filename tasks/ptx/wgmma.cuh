// Hopper's warpgroup tensor-core instructions, with both operands in shared memory.
#pragma once

#include "tasks/common/base.h"

namespace mpk::ptx {

/// Describes rows of 64 16-bit values in the 128-byte swizzle, starting at `address`. This is the
/// descriptor's low word; the high one is the same for all.
MPK_DEVICE u32 swizzled_matrix(u32 address) {
  constexpr u32 kLeadingOffset = 1U << 16;  // Unused with this swizzle.
  return (address & 0x3ffffU) / 16 | kLeadingOffset;
}

/// The matrix that starts `bytes` later.
MPK_DEVICE u32 advance_matrix(u32 matrix, u32 bytes) { return matrix + bytes / 16; }

MPK_DEVICE u64 whole_descriptor(u32 matrix) {
  constexpr u32 kEightRows = 1024 / 16;
  constexpr u32 kSwizzle128 = 1U << 30;
  u64 descriptor = 0;
  asm("mov.b64 %0, {%1, %2};" : "=l"(descriptor) : "r"(matrix), "n"(kEightRows | kSwizzle128));
  return descriptor;
}

/// Describes unswizzled matrices of 8 rows by 16 bytes. Those of the same rows are neighbours.
template <u32 EightRowBytes>
MPK_DEVICE u64 plain_descriptor(u32 address) {
  constexpr u64 kNextAlongK = 128 / 16;
  return (address & 0x3ffffU) / 16 | kNextAlongK << 16 | u64{EightRowBytes / 16} << 32;
}

MPK_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
MPK_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
MPK_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of accumulators across a wait or a fence.
template <int Blocks>
MPK_DEVICE void pin(float (&d)[Blocks][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Blocks; ++i) asm volatile("" : "+f"(d[i / 4][i % 4])::"memory");
}

#define MPK_D1(i) "+f"(d[i][0]), "+f"(d[i][1]), "+f"(d[i][2]), "+f"(d[i][3])
#define MPK_D2(i) MPK_D1(i), MPK_D1((i) + 1)
#define MPK_D4(i) MPK_D2(i), MPK_D2((i) + 2)
#define MPK_D8(i) MPK_D4(i), MPK_D4((i) + 4)
#define MPK_R1 "%0, %1, %2, %3"
#define MPK_R2 MPK_R1 ", %4, %5, %6, %7"
#define MPK_R4 MPK_R2 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define MPK_R8 \
  MPK_R4 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define MPK_WGMMA_TYPED(type, n, blocks, matrices)                                                \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" MPK_R##blocks \
               "}, " matrices ", 1, 1, 1, 0, 0;"                                                  \
               : MPK_D##blocks(0)                                                                 \
               : "l"(whole_descriptor(a)), "l"(whole_descriptor(b))                               \
               : "memory")
#define MPK_WGMMA_FP8(x, y, n, blocks, matrices)                                              \
  if constexpr (A == DType::fp8_##x && B == DType::fp8_##y)                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.f32." #x "." #y " {" MPK_R##blocks \
               "}, " matrices ", 1, 1, 1;"                                                    \
               : MPK_D##blocks(0)                                                             \
               : "l"(a), "l"(b)                                                               \
               : "memory")
#define MPK_WGMMA(n, blocks, matrices)                             \
  template <DType A, DType B>                                      \
  MPK_DEVICE void wgmma_fp8(float (&d)[blocks][4], u64 a, u64 b) { \
    MPK_WGMMA_FP8(e4m3, e4m3, n, blocks, matrices);                \
    MPK_WGMMA_FP8(e4m3, e5m2, n, blocks, matrices);                \
    MPK_WGMMA_FP8(e5m2, e4m3, n, blocks, matrices);                \
    MPK_WGMMA_FP8(e5m2, e5m2, n, blocks, matrices);                \
  }                                                                \
  template <DType T>                                               \
  MPK_DEVICE void wgmma(float (&d)[blocks][4], u32 a, u32 b) {     \
    if constexpr (T == DType::bf16) {                              \
      MPK_WGMMA_TYPED("bf16", n, blocks, matrices);                \
    } else {                                                       \
      MPK_WGMMA_TYPED("f16", n, blocks, matrices);                 \
    }                                                              \
  }

// d[64 x n] += a[64 x 16] b[n x 16]^T, with d in blocks of eight columns. In FP8, K is 32.
MPK_WGMMA(8, 1, "%4, %5")
MPK_WGMMA(16, 2, "%8, %9")
MPK_WGMMA(32, 4, "%16, %17")
MPK_WGMMA(64, 8, "%32, %33")

}  // namespace mpk::ptx
