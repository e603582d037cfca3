// Barriers and fences. Shared-memory addresses are 32-bit offsets in the shared window.
#pragma once

#include "tasks/common/base.h"

namespace mpk::ptx {

MPK_DEVICE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

MPK_DEVICE void init_barrier(u64& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(arrivals)
               : "memory");
}

/// Makes new barriers visible to the copy engine.
MPK_DEVICE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

MPK_DEVICE void arrive(u64& barrier) {
  asm volatile(
      "{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(shared_address(&barrier))
      : "memory");
}

/// Arrives, and keeps the phase open until bulk copies have delivered `bytes`.
MPK_DEVICE void arrive_expecting(u64& barrier, u32 bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
      "r"(bytes)
      : "memory");
}

/// Whether the phase with this parity is complete.
MPK_DEVICE bool test_wait(u64& barrier, u32 parity) {
  u32 done = 0;
  asm volatile(
      "{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
      : "=r"(done)
      : "r"(shared_address(&barrier)), "r"(parity)
      : "memory");
  return done != 0;
}

/// The same, but it leaves its issue slots to other warps for a short while if not. Only GPUs with
/// bulk copies can suspend a thread on the barrier itself.
template <bool Suspends>
MPK_DEVICE bool poll(u64& barrier, u32 parity) {
  u32 done = 0;
  if constexpr (Suspends) {
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, "
        "p;}"
        : "=r"(done)
        : "r"(shared_address(&barrier)), "r"(parity)
        : "memory");
  } else {
    done = test_wait(barrier, parity) ? 1 : 0;
    if (done == 0) __nanosleep(20);
  }
  return done != 0;
}

#define MPK_WAIT(test, pause)                                          \
  asm volatile("{.reg .pred p; .reg .b32 f; again: mbarrier." test     \
               ".parity.shared.b64 p, [%0], %1;"                       \
               "@p bra done;" pause                                    \
               "ld.volatile.shared.b32 f, [%2]; setp.eq.b32 p, f, 0;"  \
               "@p bra again; done:}" ::"r"(shared_address(&barrier)), \
               "r"(parity), "r"(shared_address(&give_up))              \
               : "memory")

/// Polls until that, or until `give_up` is not zero. As one block it is never unrolled.
template <bool Suspends>
MPK_DEVICE void wait_unless(u64& barrier, u32 parity, const int& give_up) {
  if constexpr (Suspends) {
    MPK_WAIT("try_wait", "");
  } else {
    MPK_WAIT("test_wait", "nanosleep.u32 20;");
  }
}

#define MPK_WAIT_FOR_BOTH(test, pause)                                                  \
  asm volatile("{.reg .pred p, q; .reg .b32 f; again: mbarrier." test                   \
               ".parity.shared.b64 p, [%0], %2; mbarrier." test                         \
               ".parity.shared.b64 q, [%1], %2; and.pred p, p, q; @p bra done;" pause   \
               "ld.volatile.shared.b32 f, [%3]; setp.eq.b32 p, f, 0;"                   \
               "@p bra again; done:}" ::"r"(shared_address(&first)),                    \
               "r"(shared_address(&second)), "r"(parity), "r"(shared_address(&give_up)) \
               : "memory")

/// The same for two barriers, whose tests overlap.
template <bool Suspends>
MPK_DEVICE void wait_for_both(u64& first, u64& second, u32 parity, const int& give_up) {
  if constexpr (Suspends) {
    MPK_WAIT_FOR_BOTH("try_wait", "");
  } else {
    MPK_WAIT_FOR_BOTH("test_wait", "nanosleep.u32 20;");
  }
}

#undef MPK_WAIT_FOR_BOTH
#undef MPK_WAIT

template <int Id, int Threads>
MPK_DEVICE void named_barrier() {
  asm volatile("bar.sync %0, %1;" ::"n"(Id), "n"(Threads) : "memory");
}

/// The same, and whether any of the threads votes yes.
template <int Id, int Threads>
MPK_DEVICE bool named_barrier_any(bool vote) {
  u32 any = 0;
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, %2, %3, p; selp.b32 %0, 1, 0, p;}"
      : "=r"(any)
      : "r"(static_cast<u32>(vote)), "n"(Id), "n"(Threads)
      : "memory");
  return any != 0;
}

/// The same, and how many vote yes.
template <int Id, int Threads>
MPK_DEVICE int named_barrier_count(bool vote) {
  int count = 0;
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; bar.red.popc.u32 %0, %2, %3, p;}"
               : "=r"(count)
               : "r"(static_cast<u32>(vote)), "n"(Id), "n"(Threads)
               : "memory");
  return count;
}

/// Orders this thread's ordinary shared-memory accesses with those of bulk copies and WGMMA.
MPK_DEVICE void fence_async_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Orders ordinary accesses to global memory with those of later bulk copies.
MPK_DEVICE void fence_async_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

/// A whole warpgroup calls these, to change how many registers each of its threads has.
template <int Registers>
MPK_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
MPK_DEVICE void give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

/// True in one lane of a converged warp.
MPK_DEVICE bool elect_one() {
  u32 elected = 0;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

}  // namespace mpk::ptx
