// The cost model's constants, from an H100. Memory bandwidth comes from the rung.
#pragma once

namespace mpk::cost {

/// A hand-off between SMs under load: store, release, poll, load.
constexpr double kHandOffNs = 2500;
/// What a reader saves of that by polling the data itself.
constexpr double kPollingGainNs = 800;
/// A task's descriptor, first barrier and epilogue.
constexpr double kTaskNs = 600;
/// What one SM draws from L2 while all others do too.
constexpr double kL2BytesPerNs = 36;
/// What one SM reads from shared memory: 128 bytes a cycle.
constexpr double kSharedBytesPerNs = 220;
/// An SM's clock, and a wait on a barrier that is already done.
constexpr double kCycleNs = 0.57;
constexpr double kBarrierNs = 50;
/// Preparing narrow weights for a warpgroup's MMA, and each 8 rows of inputs that they then meet.
constexpr double kWidenNs = 10;
constexpr double kMmaNs = 1.5;
/// How much longer that takes where both warpgroups widen the same weights, from NVFP4 at 16 rows.
constexpr double kWidenedTwice = 4;
/// Issuing one asynchronous copy, whatever its size.
constexpr double kCopyNs = 50;
/// How far above its even share of the bandwidth one SM can get, with its bytes in flight capped.
constexpr double kBandwidthHeadroom = 1.15;
/// Weights stream during the math, but the math on what piled up during a hand-off is exposed.
constexpr double kExposedShare = 0.25;
/// One row of a wide tile, for 64 values of K: on WGMMA and on mma.sync.
constexpr double kWideRowNs = 2.1;
constexpr double kWideMmaRowNs = 3.4;
/// An item of attention against one key, for each dimension of a head: 128 queries on a wide
/// worker, and 64 on a narrow one.
constexpr double kPromptKeyNs = 0.1;
constexpr double kChunkKeyNs = 0.26;

}  // namespace mpk::cost
