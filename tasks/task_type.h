// What the compiler, the verifier and the host executor know about a type of task.
#pragma once

#include <cmath>
#include <functional>
#include <span>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "tasks/variant.h"

namespace mpk {

enum class WorkerShape { any, narrow, wide };

/// What a variant needs of its SM.
struct Footprint {
  int stage_bytes = 0;
  int scratch_bytes = 0;
  int note_floats = 0;
  /// The instructions that it uses where they exist. Its Task then has `mma_agrees`.
  NarrowMma narrow_mma = NarrowMma::none;
  WorkerShape shape = WorkerShape::any;
  /// It holds no stage while it waits for one past the next, so the ring needs one fewer.
  bool holds_one_stage = false;
  bool keeps_registers = false;  ///< Its stagers would spill if they gave some to the math.

  [[nodiscard]] int ring_bytes(TaskSet set) const {
    return stage_bytes * (least_stages(set) - (holds_one_stage ? 1 : 0));
  }
  [[nodiscard]] bool suits(const Config& config) const {
    return shape != (config.wide ? WorkerShape::narrow : WorkerShape::wide);
  }
  [[nodiscard]] bool fits(const Config& config) const {
    return ring_bytes(config.task_set) <= config.ring_bytes &&
           scratch_bytes <= config.scratch_bytes && note_floats <= config.note_floats;
  }
};

/// A rectangle of one operand that a task reads or writes.
struct Access {
  int operand;
  bool write;
  i64 row_begin, row_end;
  i64 byte_begin, byte_end;
  int alignment;  ///< That the task assumes of each row's first byte.
  /// The task touches only some of these bytes, which device values may choose. Tasks of one
  /// operation that declare the same such write share it out among themselves.
  bool sparse = false;
  /// The task reads these bytes ahead of its event, so no earlier task of the table may write them.
  bool early = false;
  /// The task reads these bytes of a mailbox ahead of its event. Or it writes them ahead of it, so
  /// no earlier task may touch them.
  bool polled = false;
  bool clears = false;  ///< It writes what an empty mailbox holds.
};

/// With more rows, polls would bring too many bytes from L2.
constexpr int kMostPolledRows = 8;

struct TaskType {
  /// Its device code is `mpk::NAME::Task` in tasks/FOLDER/task.cuh.
  std::string_view name, folder;
  const std::type_info* variant;
  std::vector<std::string> (*field_names)();
  /// A variant as C++ source.
  std::string (*initialiser)(const VariantFields&);
  /// Whether the variant exists, and can run this tile with these scalars.
  bool (*accepts)(const VariantFields&, const Tile&, std::span<const int> scalars);
  Footprint (*footprint)(const VariantFields&);
  /// Everything that the task touches. Events and the verifier's proof rest on this.
  std::vector<Access> (*accesses)(const VariantFields&, const Tile&, std::span<const int> scalars);
  /// The host twin, if it has one.
  void (*run)(const VariantFields&, const Descriptor&);
  /// What the indices that it reads from memory are, for the error when one is out of range.
  std::string_view index_name = "index";
  /// The variant that would do the same but poll its inputs. `accepts` says whether it exists.
  VariantFields (*polling_variant)(const VariantFields&) = nullptr;

  /// `Polls` gives the field of a Variant that makes it poll.
  template <class Variant, auto Polls = &Variant::polls>
  [[nodiscard]] consteval TaskType polling() const {
    TaskType type = *this;
    type.polling_variant = [](const VariantFields& fields) {
      auto variant = from_fields<Variant>(fields);
      std::invoke(Polls, variant) = 1;
      return to_fields(variant);
    };
    return type;
  }
};

/// A task type from functions that take its Variant.
template <class Variant, auto Accepts, auto Needs, auto Accesses, auto Run>
consteval TaskType task_type_of(std::string_view name, std::string_view folder,
                                std::string_view index_name = "index") {
  using Fields = const VariantFields&;
  using Scalars = std::span<const int>;
  TaskType type{
      .name = name,
      .folder = folder,
      .variant = &typeid(Variant),
      .field_names = field_names<Variant>,
      .initialiser =
          [](Fields v) {
            auto variant = from_fields<Variant>(v);
            return initialiser(variant);
          },
      .accepts = [](Fields v, const Tile& tile,
                    Scalars scalars) { return Accepts(from_fields<Variant>(v), tile, scalars); },
      .footprint = [](Fields v) { return Needs(from_fields<Variant>(v)); },
      .accesses = [](Fields v, const Tile& tile,
                     Scalars scalars) { return Accesses(from_fields<Variant>(v), tile, scalars); },
      .run = nullptr,
      .index_name = index_name};
  if constexpr (!std::is_null_pointer_v<decltype(Run)>)
    type.run = [](Fields v, const Descriptor& task) { Run(from_fields<Variant>(v), task); };
  return type;
}

std::span<const TaskType* const> task_types();

/// One instance of a task type's template.
struct TaskVariant {
  TaskVariant() = default;
  template <class Variant>
  explicit TaskVariant(const Variant& variant) : fields(to_fields(variant)) {
    for (const TaskType* each : task_types()) {
      if (*each->variant == typeid(Variant)) type = each;
    }
  }

  template <class Variant>
  [[nodiscard]] bool is() const {
    return *type->variant == typeid(Variant);
  }
  auto operator<=>(const TaskVariant&) const = default;

  const TaskType* type = nullptr;
  VariantFields fields;
};

/// What a host twin throws for such an index.
struct BadIndex {
  int index;
};

inline int checked_index(int index, int count) {
  if (index < 0 || index >= count) throw BadIndex{index};
  return index;
}

constexpr auto kNoFootprint = [](const auto& /*variant*/) { return Footprint{}; };

/// From 1 to `most`.
constexpr bool within(i64 value, i64 most) { return value > 0 && value <= most; }
constexpr bool is_float_or_absent(DType type) { return type == kAbsent || is_float(type); }

/// Columns [begin, end) of the tile's rows.
inline Access tile_access(int operand, bool write, DType type, const Tile& tile, i64 begin, i64 end,
                          bool vectorised) {
  return {operand,
          write,
          tile.row,
          i64{tile.row} + tile.rows,
          begin * bits_of(type) / 8,
          bytes_of(type, end),
          vectorised ? 16 : size_of(type)};
}

/// The same of 16-bit values that are packed as a weight is.
inline Access packed_access(int operand, bool write, const Tile& tile, i64 begin, i64 end) {
  return {operand,
          write,
          begin / 64,
          ceil_div(end, 64),
          i64{tile.row} * 128,
          (i64{tile.row} + tile.rows) * 128,
          16};
}

/// Columns [begin, end) of a one-row weight.
inline Access vector_access(int operand, DType type, i64 begin, i64 end, bool vectorised) {
  return tile_access(operand, false, type, {.rows = 1}, begin, end, vectorised);
}

/// Rows [begin, end) of an i32 tensor.
inline Access integers_access(int operand, i64 begin, i64 end, bool early = false) {
  return {operand, false, begin, end, 0, 4, 4, false, early};
}

/// The integers of the tile's sequences, each of which has this many rows.
inline Access sequence_access(int operand, const Tile& tile, int rows) {
  return integers_access(operand, tile.row / rows, ceil_div(i64{tile.row} + tile.rows, rows));
}

/// The sequences that a tile's rows may belong to: the first, and the one after the last.
inline std::pair<i64, i64> sequences_of(const Tile& tile, bool ragged, int sequence_rows,
                                        int sequences) {
  if (ragged) return {0, sequences};
  return {tile.row / sequence_rows, ceil_div(i64{tile.row} + tile.rows, sequence_rows)};
}

inline float host_silu(float x) { return x / (1 + std::exp(-x)); }

}  // namespace mpk
