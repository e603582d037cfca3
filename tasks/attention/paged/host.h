// What the host twins of the attention tasks share.
#pragma once

#include "tasks/attention/paged/params.h"
#include "tasks/task_type.h"

namespace mpk::attention {

using Floats = std::vector<float>;

/// Whether the types, the sizes and the scalars exist, with this many key heads.
bool accepts_shape(const Variant& v, int key_heads, std::span<const int> scalars);
/// Of the gains, the frequencies and the scales of an FP8 cache.
void add_transform_accesses(const Variant& v, std::vector<Access>& all);
/// Of the sinks and those scales.
void add_softmax_accesses(const Variant& v, int key_heads, std::vector<Access>& all);
/// Of the positions, the pages and the row starts of sequences [first, end).
void add_sequence_accesses(const Variant& v, i64 first, i64 end, std::span<const int> scalars,
                           std::vector<Access>& all);
/// Of key heads [first, end).
void add_cache_accesses(const Variant& v, bool write, bool early, i64 first, i64 end,
                        std::span<const int> scalars, std::vector<Access>& all);

/// A token's key and value or, with an FP8 cache, what their codes stand for before scaling.
struct Entry {
  int token;
  Floats key, value;

  void set_codes(int dimension, u32 pair);
};

/// One key head of one sequence, and its queries.
class HostHead {
 public:
  HostHead(const Variant& v, const Descriptor& task, int sequence, int head)
      : v_(v), task_(task), sequence_(sequence), head_(head) {}

  /// Throws if the sequence's rows would pass the end of its pages.
  [[nodiscard]] int position(int rows) const;

  /// From the activations, as the tensor core would see them. `member` counts within the group.
  [[nodiscard]] Floats new_query(int row, int member, int token) const;
  [[nodiscard]] Entry new_entry(int row, int token) const;

  [[nodiscard]] Entry cached(int token) const;
  void append(const Entry& entry) const;

  /// Reads or writes a head in a packed matrix, whose halves are padded.
  [[nodiscard]] Floats get(const Operand& matrix, int line, int first_chunk) const;
  void put(const Floats& values, const Operand& matrix, int line, int first_chunk) const;

  /// The partial result of a query at this position.
  [[nodiscard]] Floats attend(Floats query, int position, std::span<const Entry> entries) const;
  /// The result, from those of all splits and from the sink of this member of the group.
  [[nodiscard]] Floats merge(std::vector<Floats> partials, int member) const;

 private:
  [[nodiscard]] int line_of(int token) const;
  /// 1 for a 16-bit cache.
  [[nodiscard]] float cache_scale(CacheScales which) const;
  /// Calls `visit(d, element)` for each dimension of a token in an FP8 cache.
  template <class Visit>
  void for_each_pair(int token, Visit visit) const;
  [[nodiscard]] Floats activation(int operand, int row, int head) const;
  [[nodiscard]] Floats transformed(int operand, int row, int head, int token) const;

  const Variant& v_;
  const Descriptor& task_;
  int sequence_, head_;
};

}  // namespace mpk::attention
