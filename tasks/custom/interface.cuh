// All that a custom op sees of mpk. The public members are described in docs/custom-ops.md, and
// users' sources depend on them.
#pragma once

#include "tasks/common/elements.cuh"
#include "tasks/custom/params.h"

namespace mpk {

namespace custom {

/// An index that a thread found out of range.
struct Miss {
  bool happened = false;
  int index = 0;
};

}  // namespace custom

/// The threads of one call.
struct Block {
  static constexpr int threads = kMathThreads;
  int thread;
  int row;
  int part, parts;
  float* shared;

  static MPK_DEVICE void sync() { ptx::named_barrier<1, kMathThreads>(); }
};

/// Its type and sizes are constants once the user's function has been inlined.
class Input {
 public:
  MPK_DEVICE Input(const custom::Matrix& matrix, const Operand& operand, custom::Miss& miss)
      : rows(matrix.rows),
        columns(matrix.columns),
        type_(matrix.type),
        operand_(operand),
        miss_(&miss) {}

  [[nodiscard]] MPK_DEVICE float get(int row, int column) const {
    const char* at = locate(row, column);
    if (type_ == DType::bf16) return load_element<DType::bf16>(at, 0);
    if (type_ == DType::f16) return load_element<DType::f16>(at, 0);
    if (type_ == DType::f32) return load_element<DType::f32>(at, 0);
    return static_cast<float>(static_cast<int>(ptx::load32(at)));
  }

  [[nodiscard]] MPK_DEVICE int get_int(int row, int column) const {
    if (type_ == DType::i32) return static_cast<int>(ptx::load32(locate(row, column)));
    return static_cast<int>(get(row, column));
  }

  int rows, columns;

 private:
  friend class Output;

  [[nodiscard]] MPK_DEVICE u32 checked(int index, int count) const {
    if (index >= 0 && index < count) return index;
    *miss_ = {true, index};
    return 0;
  }

  [[nodiscard]] MPK_DEVICE char* locate(int row, int column) const {
    const u32 r = checked(row, rows);
    const u32 c = checked(column, columns);
    if (type_ == DType::i32) return operand_.row(r * columns + c);
    return operand_.row(r) + c * size_of(type_);
  }

  DType type_;
  Operand operand_;
  custom::Miss* miss_;
};

class Output : public Input {
 public:
  using Input::Input;

  MPK_DEVICE void set(int row, int column, float value) const {
    char* at = locate(row, column);
    if (type_ == DType::bf16) store_element<DType::bf16>(at, 0, value);
    if (type_ == DType::f16) store_element<DType::f16>(at, 0, value);
    if (type_ == DType::f32) store_element<DType::f32>(at, 0, value);
    if (type_ == DType::i32) ptx::store32(at, static_cast<int>(value));
  }

  MPK_DEVICE void set_int(int row, int column, int value) const {
    if (type_ == DType::i32) {
      ptx::store32(locate(row, column), value);
    } else {
      set(row, column, static_cast<float>(value));
    }
  }
};

}  // namespace mpk
