// Asynchronous copies from global to shared memory.
#pragma once

#include "tasks/ptx/barrier.cuh"

namespace mpk::ptx {

/// An L2 policy for data that is read once, so that it does not push out activations.
MPK_DEVICE u64 evict_first_policy() {
  u64 policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

/// A TMA copy. The destination is `.shared::cta`: on SM120 `.shared::cluster` becomes a call.
MPK_DEVICE void bulk_copy(u32 to, const void* from, u32 bytes, u64& barrier, u64 policy) {
  asm volatile(
      "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(shared_address(&barrier)), "l"(policy)
      : "memory");
}

/// The same for data that others read too.
MPK_DEVICE void bulk_copy(u32 to, const void* from, u32 bytes, u64& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          to),
      "l"(from), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

/// It takes no L2 policy: with one, CUDA 13.0 can assemble an illegal instruction for sm_90.
MPK_DEVICE void async_copy16(u32 to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

/// Writes zeros instead, unless the source `exists`.
MPK_DEVICE void async_copy16(u32 to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}

/// Keeps the barrier's phase open until this thread's earlier `async_copy16`s have landed.
MPK_DEVICE void hold_for_copies(u64& barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

/// Arrives once all of this thread's earlier `async_copy16`s have landed.
MPK_DEVICE void arrive_after_copies(u64& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

MPK_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

MPK_DEVICE void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace mpk::ptx
