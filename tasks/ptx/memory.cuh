// Loads and stores. Activations are written by other SMs during the kernel, so their loads are
// spelled out here, where the compiler cannot turn them into non-coherent ones. Single narrow codes
// are the exception: `get_code`, which the host shares, reads those through a plain pointer.
#pragma once

#include "tasks/common/base.h"

namespace mpk::ptx {

struct alignas(16) Bits128 {
  u32 word[4];
};

MPK_DEVICE Bits128 load128(const void* address) {
  Bits128 v;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "l"(address)
               : "memory");
  return v;
}

/// For a weight that the SM reads again and again.
MPK_DEVICE Bits128 load128_cached(const void* address) {
  Bits128 v;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "l"(address)
               : "memory");
  return v;
}

MPK_DEVICE u32 load32(const void* address) {
  u32 value = 0;
  asm volatile("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}

/// For memory that another SM may be writing. Each of its values is the old one or the new.
MPK_DEVICE Bits128 poll128(const void* address) {
  Bits128 v;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "l"(address)
               : "memory");
  return v;
}

template <int Bytes>
MPK_DEVICE u32 poll_value(const void* address) {
  u32 value = 0;
  asm volatile("ld.relaxed.gpu.global.u%2 %0, [%1];"
               : "=r"(value)
               : "l"(address), "n"(8 * Bytes)
               : "memory");
  return value;
}

MPK_DEVICE u32 load16(const void* address) {
  u32 value = 0;
  asm volatile("ld.global.u16 %0, [%1];" : "=r"(value) : "l"(address) : "memory");
  return value;
}

/// The first `count` of eight 16-bit values, which need no more alignment, and then zeros.
MPK_DEVICE Bits128 load_some(const char* first, int count) {
  Bits128 bits{};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i < count) bits.word[i / 2] |= load16(first + 2 * i) << i % 2 * 16;
  }
  return bits;
}

/// Fills as many words as that takes, from 1 byte to 16.
template <int Bytes>
MPK_DEVICE void load_bytes(u32* words, const void* address) {
  if constexpr (Bytes == 16) {
    const Bits128 v = load128(address);
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = v.word[i];
  } else if constexpr (Bytes == 8) {
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(address)
                 : "memory");
  } else {
    asm volatile("ld.global.u%2 %0, [%1];"
                 : "=r"(words[0])
                 : "l"(address), "n"(8 * Bytes)
                 : "memory");
  }
}

MPK_DEVICE void store128(void* address, const Bits128& v) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(v.word[0]),
               "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3])
               : "memory");
}

MPK_DEVICE void store64(void* address, u32 first, u32 second) {
  asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(first), "r"(second)
               : "memory");
}

MPK_DEVICE void store32(void* address, u32 value) {
  asm volatile("st.global.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

MPK_DEVICE void store16(void* address, u32 value) {
  asm volatile("st.global.u16 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

MPK_DEVICE Bits128 load_shared128(u32 address) {
  Bits128 v;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "r"(address)
               : "memory");
  return v;
}

MPK_DEVICE u64 load_shared64(u32 address) {
  u64 value = 0;
  asm volatile("ld.shared.u64 %0, [%1];" : "=l"(value) : "r"(address) : "memory");
  return value;
}

MPK_DEVICE void store_shared128(u32 address, const Bits128& v) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(v.word[0]),
               "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3])
               : "memory");
}

MPK_DEVICE void store_shared32(u32 address, u32 value) {
  asm volatile("st.shared.u32 [%0], %1;" ::"r"(address), "r"(value) : "memory");
}

template <int Bytes>
MPK_DEVICE u32 load_shared(u32 address) {
  u32 value = 0;
  asm volatile("ld.shared.u%2 %0, [%1];" : "=r"(value) : "r"(address), "n"(8 * Bytes) : "memory");
  return value;
}

/// The same value, which the optimiser must take as new each time.
MPK_DEVICE u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Flips bits of one of these registers, which an index would move to local memory.
template <int Count>
MPK_DEVICE void flip_one(Bits128 (&registers)[Count], u32 index, u32 flips) {
  const u32 chosen = opaque(1U << index);
#pragma unroll
  for (int i = 0; i < 4 * Count; ++i) {
    asm("{.reg .pred p; setp.ne.u32 p, %1, 0; @p xor.b32 %0, %0, %2;}"
        : "+r"(registers[i / 4].word[i % 4])
        : "r"(chosen & 1U << i), "r"(flips));
  }
}

MPK_DEVICE u32 load_acquire(const u32* counter) {
  u32 value = 0;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

/// Whether this is the last of `count` arrivals, which sees what the others wrote before theirs and
/// leaves the counter at zero.
MPK_DEVICE bool count_arrival(void* counter, int count) {
  int before = 0;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(count - 1)
               : "memory");
  return before == count - 1;
}

/// Atomically. Every addend is the same, so their order does not change the sum.
MPK_DEVICE void add_one(float* count) {
  asm volatile("red.relaxed.gpu.global.add.f32 [%0], %1;" ::"l"(count), "f"(1.0F) : "memory");
}

/// Orders this thread's stores before its later ones, as the host sees them too.
MPK_DEVICE void fence_system() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

MPK_DEVICE void increment_release(void* counter, u32 by = 1) {
  asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(counter), "r"(by) : "memory");
}

}  // namespace mpk::ptx
