// Reads activations ahead of their event. A mailbox holds NaN until its one writer has stored, so a
// reader that polls it needs one trip to L2, where waiting for the event and then loading needs
// three. A true NaN or infinity only seems late, and is read again once the event has fired.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/pipeline/pipeline.cuh"

namespace mpk {

template <DType T>
MPK_DEVICE float poll_element(const char* address) {
  const u32 bits = ptx::poll_value<size_of(T)>(address);
  if constexpr (T == DType::f32) {
    return __uint_as_float(bits);
  } else {
    return ptx::low_half<T>(bits);
  }
}

template <DType T>
MPK_DEVICE Eight poll_eight(const char* first) {
  if constexpr (T == DType::f32) {
    const ptx::Bits128 bits[] = {ptx::poll128(first), ptx::poll128(first + 16)};
    Eight v;
#pragma unroll
    for (int i = 0; i < 8; ++i) v.at[i] = __uint_as_float(bits[i / 4].word[i % 4]);
    return v;
  } else {
    return Eight::unpack<T>(ptx::poll128(first));
  }
}

/// Calls `try_once` until that returns true. It is told whether the task's event had fired before,
/// and must then take what it loads. A task that never `Polls` has waited for that event.
template <bool Polls, Config C, class Try>
MPK_DEVICE void poll(const Pipeline<C>& pipe, bool overlaps, Try try_once) {
  using Pipe = Pipeline<C>;
  if constexpr (Polls) {
    // Polls take L2's time from the stream, so they start only when the sentinel's do.
    if (!overlaps && pipe.task.number > 0)
      Pipe::wait(Pipe::control().finished, {pipe.task.number - 1});
#pragma unroll 1
    for (;;) {
      const bool fired =
          ptx::test_wait(Pipe::control().ready[pipe.task.slot()], pipe.task.parity()) ||
          Pipe::stalled();
      if (try_once(fired)) return;
    }
  } else {
    try_once(true);
  }
}

/// A warp sets each part to `load(index)`. If it `Polls`, that is for the 16-bit values in their
/// `polled()`.
template <bool Polls, Config C, class Part, int Count, class Load>
MPK_DEVICE void receive(const Pipeline<C>& pipe, const Descriptor& task, Part (&parts)[Count],
                        Load load) {
  poll<Polls>(pipe, task.overlaps != 0, [&](bool fired) MPK_INLINED {
#pragma unroll
    for (int i = 0; i < Count; ++i) parts[i] = load(i);
    u32 zeros = 0;  // Zero times a NaN is not.
#pragma unroll
    for (const Part& part : parts) {
#pragma unroll
      for (const ptx::Bits128& values : part.polled()) {
#pragma unroll
        for (const u32 pair : values.word) zeros = ptx::multiply_add_pairs(pair, 0, zeros);
      }
    }
    return !Polls || __all_sync(kAllLanes, fired || zeros == 0) != 0;
  });
}

}  // namespace mpk
