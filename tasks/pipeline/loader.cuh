// The loader warp's side of the ring. It waits for free bytes, never for an event.
#pragma once

#include "tasks/pipeline/pipeline.cuh"
#include "tasks/ptx/copy.cuh"

namespace mpk {

template <Config C>
class Loader : public Pipeline<C> {
  using Base = Pipeline<C>;
  using StageTurn = Turn<kStageSlots>;

 public:
  /// Takes the next `stage_bytes` of the ring and starts to fill them with `Pieces` runs of
  /// `piece_bytes`. Run i comes from `source(i)` and lands `i * spacing` bytes into the stage.
  template <int Pieces, class Source>
  MPK_DEVICE void fill(u32 stage_bytes, u32 piece_bytes, u32 spacing, Source source) {
    const Stage stage = reserve(stage_bytes);
    throttle(stage, Pieces * piece_bytes);
    u64& loaded = Base::control().loaded[stage.slot()];
    const u64 policy = ptx::evict_first_policy();
    if constexpr (C.bulk_copy) {
      if (ptx::elect_one()) {
        ptx::arrive_expecting(loaded, Pieces * piece_bytes);
#pragma unroll
        for (int i = 0; i < Pieces; ++i) {
          ptx::bulk_copy(stage.address + i * spacing, source(i), piece_bytes, loaded, policy);
        }
      }
    } else {
#pragma unroll 2
      for (u32 offset = lane_index() * 16; offset < piece_bytes; offset += 32 * 16) {
#pragma unroll
        for (int i = 0; i < Pieces; ++i) {
          ptx::async_copy16(stage.address + i * spacing + offset, source(i) + offset, policy);
        }
      }
      ptx::arrive_after_copies(loaded);
    }
  }

  /// Brings a small weight that other warps will load themselves into L2.
  static MPK_DEVICE void prefetch(const char* begin, int bytes) {
    for (int offset = lane_index() * 128; offset < bytes; offset += 32 * 128) {
      ptx::prefetch_l2(begin + offset);
    }
  }

 private:
  /// Lane s keeps the value for the stage in slot s.
  struct PerSlot {
    u32 mine = 0;
    MPK_DEVICE void set(StageTurn turn, u32 value) {
      if (lane_index() == static_cast<int>(turn.slot())) mine = value;
    }
    [[nodiscard]] MPK_DEVICE u32 get(StageTurn turn) const {
      return __shfl_sync(kAllLanes, mine, static_cast<int>(turn.slot()));
    }
  };

  MPK_DEVICE Stage reserve(u32 bytes) {
    const Stage stage = Base::next_stage(bytes);
    const u32 offset = stage.address - ptx::shared_address(mpk_shared_memory);
    if (offset == 0) lap_start_ += C.ring_bytes;
    const u32 start = lap_start_ + offset;  // A position on the unrolled ring; it may wrap.
    for (; oldest_held_.number != stage.number; ++oldest_held_.number) {
      const bool slot_free = stage.number - oldest_held_.number < kStageSlots;
      if (slot_free && start + bytes - starts_.get(oldest_held_) <= C.ring_bytes) break;
      Base::wait(Base::control().emptied, oldest_held_);
    }
    starts_.set(stage, start);
    Base::arrive(Base::control().granted, stage);
    return stage;
  }

  /// Weight requests share queues with every hand-off between SMs, so more in flight than the
  /// bandwidth needs only makes the hand-offs slower.
  MPK_DEVICE void throttle(const Stage& stage, u32 bytes) {
    for (; oldest_flying_.number != stage.number; ++oldest_flying_.number) {
      const bool slot_free = stage.number - oldest_flying_.number < kStageSlots;
      const u32 flying = requested_ + bytes - requested_before_.get(oldest_flying_);
      if (slot_free && flying <= C.bytes_in_flight) break;
      Base::wait(Base::control().loaded, oldest_flying_);
    }
    requested_before_.set(stage, requested_);
    requested_ += bytes;
  }

  StageTurn oldest_held_{0}, oldest_flying_{0};
  PerSlot starts_, requested_before_;
  u32 lap_start_ = 0;
  u32 requested_ = 0;
};

}  // namespace mpk
