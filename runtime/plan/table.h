// The task table: plain data that the passes fill in, the verifier proves and the executors run.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "mpk/tensor.h"
#include "tasks/gemm/linear/layout.h"
#include "tasks/task_type.h"

namespace mpk {

constexpr int kNoBuffer = -1;
constexpr int kMaxWorkers = 1024;
constexpr int kBufferAlign = 1024;

/// Two-dimensional memory. Buffers never overlap.
struct Buffer {
  /// State is packed as a weight is, but tasks may write it, and it lasts from run to run.
  /// Counters belong to one operation, which finds them at zero and leaves them so, but for
  /// a tally that only the host reads. A mailbox is an activation that a run finds empty and leaves
  /// so, which lets its readers see when it has been written: see mailboxes.h.
  enum Kind : int { input, output, weight, workspace, state, constant, counters, mailbox };
  Kind kind = workspace;
  int tensor = 0;  ///< For an input, an output or a constant, its index among the plan's.
  i64 rows = 0;
  i64 pitch = 0;  ///< Bytes.

  [[nodiscard]] bool is_packed() const { return kind == weight || kind == state; }
};

/// How binding a weight fills a buffer.
struct Packing {
  enum Layout : int {
    plain,   ///< As given.
    matrix,  ///< In blocks of K; see tasks/gemm/linear/layout.h.
    bias,    ///< In f32, in the order of a matrix's packed rows.

    span_scales,  ///< Among the codes of the matrix that they scale; see
                  ///< tasks/gemm/linear/format.h.
    line_scales,  ///< As a bias, with an entry for each row of that matrix.
    /// As line scales: NaN for a row whose FP8 codes, or scales, hold a NaN or an infinity, else 1.
    nan_marks,
    span_zeros,  ///< The zero points beside span scales.
  };
  Layout layout = plain;
  int weight = 0;            ///< Among the plan's weights or, for a buffer of state, its states.
  int first = 0, count = 0;  ///< The rows of a matrix, or values of a bias, to take.
  linear::Interleave interleave{};
  int buffer = 0;
  /// A stack of this many is packed one after another, and `first` counts within each.
  int matrices = 1;
  // The format of a narrow matrix.
  DType codes{}, scales{};
  int lane_bits = 16, group = 0, zero_points = 0;
  Shape scaled;  ///< Of scales and marks: the shape of the matrix that they apply to.
  int run = 1, padded_run = 1;  ///< Of a 16-bit matrix: see linear::Padding.

  [[nodiscard]] linear::Format format() const {
    return {codes, lane_bits, scales, group, zero_points};
  }
  [[nodiscard]] bool is_among_codes() const {
    return layout == span_scales || layout == span_zeros;
  }
  [[nodiscard]] i64 lines() const {
    return round_up(i64{count}, linear::kRowGroup) *
           (interleave == linear::Interleave::none ? 1 : 2);
  }

  auto operator<=>(const Packing&) const = default;
};

/// One fused operation, cut into tasks. Of two conflicting accesses, the earlier operation's is
/// first.
struct Operation {
  std::string label;  ///< The layers that it computes.
  int variant = 0;
  int axis = 0;               ///< That counts its rows,
  int rows_per_item = 0;      ///< and the rows of one item; 0 if all are always live.
  std::vector<int> operands;  ///< Buffers, in the task type's order.
  std::array<int, kMaxScalars> scalars{};
  int first_task = 0, tasks = 0;
  int value = -1;                                  ///< The graph value that it produces, if any,
  int value_operand = 0;                           ///< and the operand that receives it.
  bool packs_value = false;                        ///< It lies there as a 16-bit weight does.
  std::vector<std::pair<int, int>> extra_results;  ///< Value and operand of each extra output.

  [[nodiscard]] std::vector<std::pair<int, int>> values() const {
    std::vector<std::pair<int, int>> all = extra_results;
    if (value >= 0) all.emplace(all.begin(), value, value_operand);
    return all;
  }
};

/// A worker runs its tasks in table order. A task starts to read once its own event, and those of
/// the worker's earlier tasks, have fired, but for accesses that are `early` or `polled`. It may
/// overlap those tasks, but finishes after them.
struct Task {
  int operation = 0;
  int worker = 0;
  Tile tile;
  int wait = kNoEvent;
  int first_signal = 0, signals = 0;
};

struct Table {
  int workers = 0;
  std::vector<Buffer> buffers;
  std::vector<Packing> packings;
  std::vector<std::vector<float>> constants;  ///< Tables that follow from the graph alone.
  std::vector<TaskVariant> variants;
  std::vector<Operation> operations;
  std::vector<Task> tasks;    ///< In the order of their operations.
  std::vector<int> signals;   ///< The events that tasks add one to.
  std::vector<int> events;    ///< The count at which each fires.
  int loop_flag = kNoBuffer;  ///< The output that says whether a loop runs the table again.

  [[nodiscard]] std::span<const int> signals_of(const Task& task) const {
    return std::span(signals).subspan(task.first_signal, task.signals);
  }

  [[nodiscard]] std::vector<Access> accesses_of(const Task& task) const;
  [[nodiscard]] double bytes_of(Buffer::Kind kind) const;
  [[nodiscard]] double activation_bytes() const {
    return bytes_of(Buffer::workspace) + bytes_of(Buffer::mailbox);
  }
  /// The state that is KV caches.
  [[nodiscard]] double cache_bytes() const;
  /// The weights that a run reads whole, which leaves out tables that it only looks rows up in.
  [[nodiscard]] double streamed_bytes() const;

  /// Such as `task 7 of layers[2] (linear -> "y") on SM 7`.
  [[nodiscard]] std::string name_of(int task) const;
};

}  // namespace mpk
