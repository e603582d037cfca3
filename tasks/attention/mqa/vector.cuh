// A head or a key in the registers of a quad of threads.
//
// A dot product does not depend on the order of its terms. So a thread loads whole pieces of a
// vector, and they serve as its MMA fragments as they are, for queries and keys alike.
#pragma once

#include "tasks/attention/mqa/params.h"
#include "tasks/common/elements.cuh"
#include "tasks/ptx/narrow_mma.cuh"

namespace mpk::mqa {

template <Variant V, DType Codes, DType Scales>
class Vector {
  static constexpr int kWords = V.vector_bytes() / 16;
  static constexpr int kPieceWords = lesser(kWords, 4);
  static constexpr int kWordPairs = 16 / bits_of(Codes);

 public:
  static constexpr int kPairs = kWords * kWordPairs;

  /// All of a vector's scales, in one word.
  static MPK_DEVICE u32 load_scales(const Operand& scales, int row) {
    u32 word = word_of(1);
    if constexpr (Scales != kAbsent) ptx::load_bytes<V.scale_bytes(Scales)>(&word, scales.row(row));
    return word;
  }

  /// What `widen` leaves to its caller. It is not negative, so it can wait until after the ReLU.
  static MPK_DEVICE float outer_scale(u32 scales) {
    return Scales == DType::f32 ? fabsf(float_of(scales)) : 1;
  }

  MPK_DEVICE void load(const char* row, int thread) {
#pragma unroll
    for (int w = 0; w < kWords; w += kPieceWords) {
      ptx::load_bytes<4 * kPieceWords>(words_ + w, row + 4 * place(w, thread));
    }
  }

  /// To bf16, which holds a code times a power of two exactly.
  MPK_DEVICE void widen(u32 (&pairs)[kPairs], u32 scales, int thread) const {
    constexpr u32 kSigns = bits_of(Codes) == 8 ? 0x80808080U : 0x88888888U;
    const u32 flip = Scales == DType::f32 && float_of(scales) < 0 ? kSigns : 0;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int w = i / kWordPairs;
      pairs[i] = ptx::widen_pair<Codes, bits_of(Codes)>(words_[w] ^ flip, i % kWordPairs);
      if constexpr (Scales == DType::ue8m0) {
        const int group = place(w - w % kPieceWords, thread) * 2 * kWordPairs / kScaleGroup;
        const float scale = from_narrow(Scales, scales >> 8 * group & 0xff);
        pairs[i] =
            ptx::multiply_pairs<DType::bf16>(pairs[i], ptx::make_pair<DType::bf16>(scale, scale));
      }
    }
  }

 private:
  /// Of the piece that starts with a thread's word `w`, among the vector's words.
  static MPK_DEVICE int place(int w, int thread) { return 4 * w + thread * kPieceWords; }

  u32 words_[kWords] = {};
};

}  // namespace mpk::mqa
