// Quantises rows of a matrix as it loads, on the host or in a kernel. Both give the same bits: a
// division is rounded, subnormals are kept, and no product feeds a sum that could fuse with it.
#pragma once

#include "tasks/formats/convert.h"
#include "tasks/formats/quantise.h"

namespace mpk {

/// A stored cubin takes this as its parameter, so it is part of the plan format.
///
/// Rows are cut into pieces. One pass over those measures them, and a second encodes them.
struct QuantiseJob {
  /// The values in a piece. A group is a whole row, or divides this.
  static constexpr int kPiece = 128;

  const char* values;
  u32* maxima;  ///< The bits of each piece's largest magnitude. A NaN counts as the largest.
  char* codes;
  char* scales;
  DType value_type, code_type, scale_type;
  int rows, columns;
  int group;  ///< The values of a row that share a scale.
  float tensor_scale;
  int encodes;

  [[nodiscard]] MPK_HOST_DEVICE int row_pieces() const { return ceil_div(columns, kPiece); }
  [[nodiscard]] MPK_HOST_DEVICE int row_scales() const { return ceil_div(columns, group); }
  [[nodiscard]] MPK_HOST_DEVICE int pieces() const { return rows * row_pieces(); }

  MPK_HOST_DEVICE void run(int piece) const {
    const int row = piece / row_pieces();
    const int begin = piece % row_pieces() * kPiece;
    const int end = lesser(begin + kPiece, columns);
    if (encodes == 0) {
      maxima[piece] = largest(row, begin, end);
      return;
    }
    for (int first = begin; first < end; first += group) {
      const int last = lesser(first + group, end);
      if (code_type == DType::int4) {
        encode_integers(row, first, last);
      } else {
        encode(row, first, last,
               float_of(group == columns ? largest(row) : largest(row, first, last)));
      }
    }
  }

 private:
  [[nodiscard]] MPK_HOST_DEVICE float at(int row, int column) const {
    const int index = row * columns + column;
    if (value_type == DType::f32) return reinterpret_cast<const float*>(values)[index];
    const u16 bits = reinterpret_cast<const u16*>(values)[index];
    return value_type == DType::bf16 ? from_bf16(bits) : from_f16(bits);
  }

  [[nodiscard]] MPK_HOST_DEVICE u32 largest(int row, int first, int last) const {
    u32 most = 0;
    for (int i = first; i < last; ++i) most = greater(most, word_of(at(row, i)) & 0x7fffffff);
    return most;
  }

  [[nodiscard]] MPK_HOST_DEVICE u32 largest(int row) const {
    u32 most = 0;
    for (int i = 0; i < row_pieces(); ++i) most = greater(most, maxima[row * row_pieces() + i]);
    return most;
  }

  MPK_HOST_DEVICE void set_scale(int index, float scale) const {
    if (is_narrow(scale_type)) {
      scales[index] = static_cast<char>(to_narrow(scale_type, scale));
    } else if (scale_type == DType::f32) {
      reinterpret_cast<float*>(scales)[index] = scale;
    } else {
      reinterpret_cast<u16*>(scales)[index] =
          scale_type == DType::bf16 ? to_bf16(scale) : to_f16(scale);
    }
  }

  /// Columns [first, last) lie in one group, whose largest magnitude is `most`.
  MPK_HOST_DEVICE void encode(int row, int first, int last, float most) const {
    const float scale = rounded(scale_type, scale_for(code_type, scale_type, most / tensor_scale));
    if (first % group == 0) set_scale(row * row_scales() + first / group, scale);
    const float divisor = greater(scale * tensor_scale, 0x1p-126F);
    set_codes(code_type, codes + row * bytes_of(code_type, columns), first, last,
              [&](int column) { return to_narrow(code_type, at(row, column) / divisor); });
  }

  /// Columns [first, last) are a group. Its scale has the sign that brings its largest magnitude
  /// to -8, so that all 16 codes serve.
  MPK_HOST_DEVICE void encode_integers(int row, int first, int last) const {
    const u32 most = largest(row, first, last);
    int extreme = first;
    while ((word_of(at(row, extreme)) & 0x7fffffff) != most) ++extreme;
    const float scale = rounded(scale_type, saturated(scale_type, at(row, extreme) / -8));
    set_scale(row * row_scales() + first / group, scale);
    set_codes(code_type, codes + row * bytes_of(code_type, columns), first, last, [&](int column) {
      return scale == 0 ? 0 : to_narrow(code_type, at(row, column) / scale);
    });
  }
};

}  // namespace mpk
