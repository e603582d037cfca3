// What the compiler, the verifier and the host executor know about a type of task.
#pragma once

#include <cmath>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tasks/pipeline/config.h"

namespace mpk {

/// The fields of a task type's `Variant` struct, which are all ints: its template arguments.
using VariantFields = std::vector<int>;

template <class Variant>
VariantFields to_fields(const Variant& variant) {
  VariantFields fields(sizeof(Variant) / sizeof(int));
  std::memcpy(fields.data(), &variant, sizeof(Variant));
  return fields;
}

template <class Variant>
Variant from_fields(const VariantFields& fields) {
  Variant variant{};
  std::memcpy(&variant, fields.data(), sizeof(Variant));
  return variant;
}

/// What a variant needs of its SM.
struct Footprint {
  int stage_bytes = 0;
  int scratch_bytes = 0;
  int note_floats = 0;
  /// The instructions that it uses where they exist. Its Task then has `mma_agrees`.
  NarrowMma narrow_mma = NarrowMma::none;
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
};

struct TaskType {
  /// Its device code is `mpk::NAME::Task` in tasks/FOLDER/task.cuh.
  std::string_view name, folder;
  /// A letter for each field of its Variant: `t` for a DType, `i` for an int.
  std::string_view fields;
  /// Whether the variant exists, and can run this tile with these scalars.
  bool (*accepts)(const VariantFields&, const Tile&, std::span<const int> scalars);
  Footprint (*footprint)(const VariantFields&);
  /// Everything that the task touches. Events and the verifier's proof rest on this.
  std::vector<Access> (*accesses)(const VariantFields&, const Tile&, std::span<const int> scalars);
  /// The host twin.
  void (*run)(const VariantFields&, const Descriptor&);
  /// What the indices that it reads from memory are, for the error when one is out of range.
  std::string_view index_name = "index";
};

template <class Variant>
Variant variant_of(void (*run)(const Variant&, const Descriptor&));

/// A task type from functions that take its Variant.
template <auto Accepts, auto Needs, auto Accesses, auto Run>
consteval TaskType task_type_of(std::string_view name, std::string_view folder,
                                std::string_view fields, std::string_view index_name = "index") {
  using Variant = decltype(variant_of(Run));
  if (fields.size() * sizeof(int) != sizeof(Variant)) throw std::length_error("a letter a field");
  using Fields = const VariantFields&;
  using Scalars = std::span<const int>;
  return {name,
          folder,
          fields,
          [](Fields v, const Tile& tile, Scalars scalars) {
            return Accepts(from_fields<Variant>(v), tile, scalars);
          },
          [](Fields v) { return Needs(from_fields<Variant>(v)); },
          [](Fields v, const Tile& tile, Scalars scalars) {
            return Accesses(from_fields<Variant>(v), tile, scalars);
          },
          [](Fields v, const Descriptor& task) { Run(from_fields<Variant>(v), task); },
          index_name};
}

/// What a host twin throws for such an index.
struct BadIndex {
  int index;
};

inline int checked_index(int index, int count) {
  if (index < 0 || index >= count) throw BadIndex{index};
  return index;
}

std::span<const TaskType* const> task_types();
/// Null for an unknown name.
const TaskType* find_task_type(std::string_view name);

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

/// Columns [begin, end) of a one-row weight.
inline Access vector_access(int operand, DType type, i64 begin, i64 end, bool vectorised) {
  return tile_access(operand, false, type, {.rows = 1}, begin, end, vectorised);
}

/// The integers of the tile's sequences, each of which has this many rows.
inline Access sequence_access(int operand, const Tile& tile, int rows) {
  return {operand, false, tile.row / rows, ceil_div(i64{tile.row} + tile.rows, rows), 0, 4, 4};
}

inline float host_silu(float x) { return x / (1 + std::exp(-x)); }

}  // namespace mpk
