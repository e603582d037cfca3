// The cost model's constants, from an H100. Memory bandwidth comes from the rung.
#pragma once

namespace mpk::cost {

/// A hand-off between SMs under load: store, release, poll, load.
constexpr double kHandOffNs = 2500;
/// What a reader saves of that by polling the data itself.
constexpr double kPollingGainNs = 800;
/// What an eager task loses if its worker first has a share in its inputs.
constexpr double kLateReaderNs = 300;
/// A task's descriptor, first barrier and epilogue.
constexpr double kTaskNs = 600;
/// What one SM draws from L2 while all others do too.
constexpr double kL2BytesPerNs = 36;
/// The same for a linear's weights and inputs, part of which are there when it starts,
constexpr double kStagedBytesPerNs = 56;
/// and for the parts of a split sum, which are stored value by value and then read back.
constexpr double kPartialBytesPerNs = 6;
/// What one SM reads from shared memory: 128 bytes a cycle.
constexpr double kSharedBytesPerNs = 220;
/// An SM's clock, and a wait on a barrier that is already done.
constexpr double kCycleNs = 0.57;
constexpr double kBarrierNs = 50;
/// Each row's part in starting and ending a stage on mma.sync, if both warpgroups have that stage.
constexpr double kStageRowNs = 4;
/// Preparing narrow weights for a warpgroup's MMA, and each 8 rows of inputs that they then meet.
constexpr double kWidenNs = 14;
constexpr double kMmaNs = 1.6;
/// Starting and ending a stage of those.
constexpr double kWidenedStageNs = 150;
/// What a stage costs beyond its share, if the other warpgroup has none.
constexpr double kLoneStageShare = 0.3;
/// Adding up one result of two warpgroups that take turns with many rows.
constexpr double kTurnSumNs = 0.7;
/// A line of inputs in a task's first stage, which the math waits for.
constexpr double kFirstLineNs = 5;
/// Restoring lossless weights delays the end of a product by as long as reading these bytes takes.
constexpr double kLosslessBytes = 1.2e6;
/// Issuing one asynchronous copy, whatever its size.
constexpr double kCopyNs = 50;
/// The loader's time for a stage, which only the small ones of narrow weights feel.
constexpr double kLoadStageNs = 450;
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
