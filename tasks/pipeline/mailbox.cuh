// Reads activations ahead of their event. A mailbox holds NaN until its one writer has stored, so a
// reader that polls it needs one trip to L2, where waiting for the event and then loading needs
// three. A true NaN or infinity only seems late, and is read again once the event has fired.
#pragma once

#include "tasks/pipeline/pipeline.cuh"
#include "tasks/ptx/floats.cuh"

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

/// A warp sets each part to `load(index)`. If it `Polls`, it does so again until the 16-bit values
/// in their `polled()` have all arrived, or the task's event had fired before.
template <bool Polls, Config C, class Part, int Count, class Load>
MPK_DEVICE void receive(const Pipeline<C>& pipe, const Descriptor& task, Part (&parts)[Count],
                        Load load) {
  using Pipe = Pipeline<C>;
  // Polls take L2's time from the stream, so they start only when the sentinel's do.
  if (Polls && !task.overlaps && pipe.task.number > 0)
    Pipe::wait(Pipe::control().finished, {pipe.task.number - 1});
#pragma unroll 1
  for (;;) {
    const bool fired =
        !Polls || ptx::test_wait(Pipe::control().ready[pipe.task.slot()], pipe.task.parity()) ||
        Pipe::stalled();
#pragma unroll
    for (int i = 0; i < Count; ++i) parts[i] = load(i);
    if constexpr (!Polls) return;
    u32 zeros = 0;  // Zero times a NaN is not.
#pragma unroll
    for (const Part& part : parts) {
#pragma unroll
      for (const ptx::Bits128& values : part.polled()) {
#pragma unroll
        for (const u32 pair : values.word) zeros = ptx::multiply_add_pairs(pair, 0, zeros);
      }
    }
    if (__all_sync(kAllLanes, fired || zeros == 0)) return;
  }
}

}  // namespace mpk
