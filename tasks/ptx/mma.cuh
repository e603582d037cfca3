// Warp-level tensor-core instructions.
#pragma once

#include "tasks/ptx/memory.cuh"

namespace mpk::ptx {

/// Loads four 8x8 matrices of 16-bit values. Lane 8i + r gives the address of row r of matrix i.
MPK_DEVICE Bits128 load_matrices(u32 address) {
  Bits128 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "r"(address)
               : "memory");
  return v;
}

/// The same, with each matrix transposed.
MPK_DEVICE Bits128 load_matrices_transposed(u32 address) {
  Bits128 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "r"(address)
               : "memory");
  return v;
}

/// Transposes an 8x8 matrix of 16-bit values, of which lane 4 r + c holds pair c of row r.
MPK_DEVICE u32 transpose_matrix(u32 pair) {
  u32 result = 0;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

#define MPK_MMA(type)                                                        \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b0), "r"(b1))

/// d[16x8] += a[16x16] b[16x8]
template <DType T>
MPK_DEVICE void mma(float (&d)[4], const Bits128& a, u32 b0, u32 b1) {
  if constexpr (T == DType::bf16) {
    MPK_MMA("bf16");
  } else {
    MPK_MMA("f16");
  }
}

#undef MPK_MMA

/// Rounds the bits of an f32 to the nearest TF32. The MMA alone would truncate them.
MPK_DEVICE u32 to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

/// d[16x8] += a[16x8] b[8x8]
MPK_DEVICE void mma_tf32(float (&d)[4], const float (&a)[4], const u32 (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(b[0]), "r"(b[1]));
}

}  // namespace mpk::ptx
