// The loader warp's side of the ring. It waits for free bytes, and for no result but a
// router's choice.
#pragma once

#include "tasks/pipeline/pipeline.cuh"
#include "tasks/ptx/copy.cuh"

namespace mpk {

/// A lane moves 16 bytes of a descriptor.
constexpr int kDescriptorPieces = sizeof(Descriptor) / 16;

template <Config C>
class Loader : public Pipeline<C> {
  using Base = Pipeline<C>;

 public:
  /// The current task's place in the queue, once the other warps have finished with it.
  MPK_DEVICE Descriptor& free_task() const {
    if (Base::task.number >= kQueueSlots) {
      Base::wait(Base::control().retired, {Base::task.number - kQueueSlots});
    }
    return Base::control().queue[Base::task.slot()];
  }

  /// Hands the current task to the other warps.
  MPK_DEVICE void post() const { Base::arrive(Base::control().posted, Base::task); }

  /// Makes a copy of the task just posted the current one. It has no event left to wait for.
  MPK_DEVICE Descriptor& repeat_task() {
    const auto* pieces =
        reinterpret_cast<const ptx::Bits128*>(&Base::control().queue[Base::task.slot()]);
    const ptx::Bits128 piece = pieces[lane_index() % kDescriptorPieces];
    ++Base::task.number;
    Descriptor& copy = free_task();
    if (lane_index() < kDescriptorPieces)
      reinterpret_cast<ptx::Bits128*>(&copy)[lane_index()] = piece;
    __syncwarp();
    if (lane_index() == 0) {
      copy.wait_event = kNoEvent;
      copy.overlaps = true;
    }
    return copy;
  }

  /// Takes the next `stage_bytes` of the ring for a stager to fill alone.
  MPK_DEVICE Stage grant(u32 stage_bytes) {
    const Stage stage = reserve(stage_bytes, 0);
    if (!C.bulk_copy || lane_index() == 0) ptx::arrive(Base::control().loaded[stage.slot()]);
    Base::arrive(Base::control().granted, stage);
    return stage;
  }

  /// Takes the next `stage_bytes` of the ring and starts to fill them with `Pieces` runs of
  /// `piece_bytes`. Run i comes from `source(i)`, called in order, and lands `i * Spacing` bytes
  /// into the stage. `Shared` bytes are read by other SMs at about the same time, so L2 keeps them.
  template <int Pieces, u32 Spacing, bool Shared = false, class Source>
  MPK_DEVICE Stage fill(u32 stage_bytes, u32 piece_bytes, Source source) {
    const char* sources[Pieces];
#pragma unroll
    for (int i = 0; i < Pieces; ++i) sources[i] = source(i);
    const Stage stage = reserve(stage_bytes, Pieces * piece_bytes);
    u64& loaded = Base::control().loaded[stage.slot()];
    if constexpr (C.bulk_copy) {
      const u64 policy = ptx::evict_first_policy();
      if (ptx::elect_one()) {
        ptx::arrive_expecting(loaded, Pieces * piece_bytes);
#pragma unroll
        for (int i = 0; i < Pieces; ++i) {
          if constexpr (Shared || C.wide) {
            ptx::bulk_copy(stage.address + i * Spacing, sources[i], piece_bytes, loaded);
          } else {
            ptx::bulk_copy(stage.address + i * Spacing, sources[i], piece_bytes, loaded, policy);
          }
        }
      }
    } else {
      // Otherwise every copy's offset is computed ahead of the loop, and held in registers.
      const u32 own = ptx::opaque(lane_index() * 16);
#pragma unroll
      for (int i = 0; i < Pieces; ++i) {
#pragma unroll
        for (u32 offset = 0; offset < Spacing; offset += 32 * 16) {
          if (own + offset < piece_bytes)
            ptx::async_copy16(stage.address + i * Spacing + own + offset,
                              sources[i] + own + offset);
        }
      }
      ptx::arrive_after_copies(loaded);
    }
    Base::arrive(Base::control().granted, stage);
    return stage;
  }

  /// Brings a small weight that other warps will load themselves into L2.
  static MPK_DEVICE void prefetch(const char* begin, int bytes) {
    for (int first = 0; first < bytes; first += 32 * 128) {
      const int offset = first + lane_index() * 128;
      if (offset < bytes) ptx::prefetch_l2(begin + offset);
    }
  }

  /// A task may note here which value it has waited for, so that later tasks of this run of the
  /// table can read that value ahead of their own events.
  int awaited = -1;

 private:
  /// Waits until the next stage's bytes are free, and `copy_bytes` more may be in flight. Weight
  /// requests share queues with every hand-off between SMs, so more in flight than the bandwidth
  /// needs only makes the hand-offs slower. While the task's event is still to come, the cap
  /// also falls as the ring fills: a stream that is about to stop anyway has nothing to lose.
  ///
  /// Both conditions say that no open stage starts too far back, in the ring or in the stream of
  /// copies. Lane s checks the first for slot s, and lane 16 + s the second.
  MPK_DEVICE Stage reserve(u32 stage_bytes, u32 copy_bytes) {
    static_assert(2 * kStageSlots == 32);
    const Stage stage = Base::next_stage(stage_bytes);
    const u32 offset = stage.address - ptx::shared_address(mpk_shared_memory);
    if (offset == 0) lap_start_ += C.ring_bytes;
    const bool ring_lane = lane_index() < kStageSlots;
    const u32 slot = lane_index() % kStageSlots;
    const u32 start = ring_lane ? lap_start_ + offset : requested_;
    const u32 reach = start + (ring_lane ? stage_bytes : copy_bytes) - open_start_;
    u32 in_flight = greater<u32>(C.bytes_in_flight, 2 * copy_bytes);
    if constexpr (C.easing > 0) {
      if (ring_lane && open_ && ptx::test_wait(Base::control().emptied[slot], open_parity_))
        open_ = false;
      const bool fired =
          ptx::test_wait(Base::control().ready[Base::task.slot()], Base::task.parity());
      const u32 held =
          __reduce_max_sync(kAllLanes, ring_lane && open_ ? lesser(reach, C.ring_bytes) : 0);
      if (!fired)
        in_flight = lesser(in_flight, kLeastInFlight + (C.ring_bytes - held) * C.easing / 16);
    }
    const u32 limit = ring_lane ? C.ring_bytes : in_flight;
    const bool waits = open_ && (slot == stage.slot() || reach > limit);
    const u32 parities = __ballot_sync(kAllLanes, open_parity_ != 0);
    for (u32 lanes = __ballot_sync(kAllLanes, waits); lanes != 0; lanes &= lanes - 1) {
      const int lane = __ffs(static_cast<int>(lanes)) - 1;
      Base::wait((lane < kStageSlots ? Base::control().emptied
                                     : Base::control().loaded)[lane % kStageSlots],
                 parities >> lane & 1);
    }
    open_ = open_ && !waits;
    if (slot == stage.slot()) {
      open_ = true;
      open_start_ = start;
      open_parity_ = stage.parity();
    }
    requested_ += copy_bytes;
    __syncwarp();
    return stage;
  }

  // Positions only grow, and their differences survive wrapping.
  u32 lap_start_ = 0;
  u32 requested_ = 0;
  // The stage in this lane's slot, until it is known to be emptied or loaded.
  bool open_ = false;
  u32 open_start_ = 0;
  u32 open_parity_ = 0;
};

}  // namespace mpk
