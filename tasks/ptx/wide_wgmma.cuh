// WGMMA with up to 256 columns, in steps of 32. Its 64-row operand may be in registers.
#pragma once

#include "tasks/ptx/memory.cuh"
#include "tasks/ptx/wgmma.cuh"

namespace mpk::ptx {

/// As `swizzled_matrix`, where a line holds 64 columns for one value of K, and the next 64 columns
/// are `block_bytes` on.
MPK_DEVICE u32 transposed_matrix(u32 address, u32 block_bytes) {
  return (address & 0x3ffffU) / 16 | block_bytes / 16 << 16;
}

/// Has the compiler finish an operand here, and not between two WGMMAs.
template <int Count>
MPK_DEVICE void pin(Bits128 (&a)[Count]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) asm volatile("" : "+r"(a[i / 4].word[i % 4])::"memory");
}

#define MPK_WIDE_R4 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define MPK_WIDE_D4 MPK_D4(0)
#define MPK_WIDE_R8 \
  MPK_WIDE_R4 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define MPK_WIDE_D8 MPK_WIDE_D4, MPK_D4(4)
#define MPK_WIDE_R12 \
  MPK_WIDE_R8 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define MPK_WIDE_D12 MPK_WIDE_D8, MPK_D4(8)
#define MPK_WIDE_R16 \
  MPK_WIDE_R12 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define MPK_WIDE_D16 MPK_WIDE_D12, MPK_D4(12)
#define MPK_WIDE_R20 \
  MPK_WIDE_R16 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define MPK_WIDE_D20 MPK_WIDE_D16, MPK_D4(16)
#define MPK_WIDE_R24 \
  MPK_WIDE_R20 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define MPK_WIDE_D24 MPK_WIDE_D20, MPK_D4(20)
#define MPK_WIDE_R28                                                                         \
  MPK_WIDE_R24                                                                               \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, " \
  "%111"
#define MPK_WIDE_D28 MPK_WIDE_D24, MPK_D4(24)
#define MPK_WIDE_R32                                                                       \
  MPK_WIDE_R28                                                                             \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127"
#define MPK_WIDE_D32 MPK_WIDE_D28, MPK_D4(28)

// The numbers after `blocks` are those of the operands that follow the accumulators.
#define MPK_WIDE_START(type, n, blocks) \
  "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" MPK_WIDE_R##blocks "}, "
#define MPK_WIDE_SHARED(type, n, blocks, p0, p1, ...)                               \
  asm volatile(MPK_WIDE_START(type, n, blocks) "%" #p0 ", %" #p1 ", 1, 1, 1, 0, 0;" \
               : MPK_WIDE_D##blocks                                                 \
               : "l"(whole_descriptor(a)), "l"(whole_descriptor(b))                 \
               : "memory")
#define MPK_WIDE_HELD(type, n, blocks, p0, p1, p2, p3, p4, p5, p6)                               \
  asm volatile(MPK_WIDE_START(type, n, blocks) "{%" #p0 ", %" #p1 ", %" #p2 ", %" #p3 "}, %" #p4 \
                                               ", %" #p5 ", 1, 1, %" #p6 ";"                     \
               : MPK_WIDE_D##blocks                                                              \
               : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]),                 \
                 "l"(whole_descriptor(b)), "n"(Adds ? 1 : 0), "n"(Transposed ? 1 : 0)            \
               : "memory")
#define MPK_WIDE_CASE(form, n, blocks, ...)                                                   \
  if constexpr (Blocks == (blocks) && T == DType::bf16) form("bf16", n, blocks, __VA_ARGS__); \
  if constexpr (Blocks == (blocks) && T == DType::f16) form("f16", n, blocks, __VA_ARGS__)
#define MPK_WIDE_CASES(form)                                       \
  MPK_WIDE_CASE(form, 32, 4, 16, 17, 18, 19, 20, 21, 22);          \
  MPK_WIDE_CASE(form, 64, 8, 32, 33, 34, 35, 36, 37, 38);          \
  MPK_WIDE_CASE(form, 96, 12, 48, 49, 50, 51, 52, 53, 54);         \
  MPK_WIDE_CASE(form, 128, 16, 64, 65, 66, 67, 68, 69, 70);        \
  MPK_WIDE_CASE(form, 160, 20, 80, 81, 82, 83, 84, 85, 86);        \
  MPK_WIDE_CASE(form, 192, 24, 96, 97, 98, 99, 100, 101, 102);     \
  MPK_WIDE_CASE(form, 224, 28, 112, 113, 114, 115, 116, 117, 118); \
  MPK_WIDE_CASE(form, 256, 32, 128, 129, 130, 131, 132, 133, 134)

/// d[64 x n] += a[64 x 16] b[n x 16]^T, in the first `Blocks` blocks of eight columns.
template <DType T, int Blocks, int All>
MPK_DEVICE void wide_wgmma(float (&d)[All][4], u32 a, u32 b) {
  static_assert(Blocks % 4 == 0 && Blocks <= All);
  MPK_WIDE_CASES(MPK_WIDE_SHARED);
}

/// The same, with `a` as mma.sync holds it. Without `Adds`, the product replaces d.
template <DType T, int Blocks, bool Adds = true, bool Transposed = false, int All>
MPK_DEVICE void wide_wgmma(float (&d)[All][4], const Bits128& a, u32 b) {
  static_assert(Blocks % 4 == 0 && Blocks <= All);
  MPK_WIDE_CASES(MPK_WIDE_HELD);
}

}  // namespace mpk::ptx
