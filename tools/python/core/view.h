// A Python array, checked against the tensor that it stands for.
#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "runtime/device/memory.h"
#include "runtime/io/fail.h"
#include "runtime/plan/table.h"
#include "tasks/formats/narrow.h"

namespace mpk::python {

namespace nb = nanobind;

class View {
 public:
  /// Throws unless the array has the tensor's type and shape, and is dense.
  View(Buffer::Kind kind, const TensorInfo& tensor, nb::handle array, nb::handle exporter)
      : kind_(kind), tensor_(tensor) {
    std::optional<DType> type = open(array, exporter);
    loose_ = type && bits_of(*type) < 8;
    if (!type) type = type_of(array_.dtype());
    // A narrow tensor may also come as its bytes, which for FP4 have a type of their own.
    const bool is_bytes = type ? type == DType::fp4_e2m1 && type == tensor.dtype && !loose_
                               : is_narrow(tensor.dtype) && array_.dtype() == nb::dtype<u8>();
    if (type != tensor.dtype && !is_bytes) {
      refuse("is {}, but the graph expects {}", type ? std::string(to_string(*type)) : type_name(),
             to_string(tensor.dtype));
    }
    check_layout(is_bytes ? row_bytes(tensor) : tensor.shape.back());
  }

  [[nodiscard]] char* data() const { return static_cast<char*>(const_cast<void*>(array_.data())); }
  /// The GPU's ordinal, or -1 for host memory.
  [[nodiscard]] int gpu() const {
    const int type = array_.device_type();
    return type == nb::device::cpu::value || type == nb::device::cuda_host::value
               ? -1
               : array_.device_id();
  }

  void check_is_on(int ordinal) const {
    const auto place = [](int at) { return at < 0 ? "the host" : fmt::format("GPU {}", at); };
    if (gpu() != ordinal)
      refuse("is on {}, but the graph runs on {}", place(gpu()), place(ordinal));
  }

  /// Its bytes as mpk lays them out, which are in `spare` if they had to be packed.
  const char* packed(std::vector<char>& spare) const {
    if (!loose_) return data();
    spare.assign(tensor_.bytes(), 0);
    for_each_code(spare, [&](char* row, i64 column, char& code) {
      set_code(tensor_.dtype, row, column, code & ((1 << bits_of(tensor_.dtype)) - 1));
    });
    return spare.data();
  }

  void fill_from(Device device, const char* from, Stream stream) const {
    std::vector<char> spare(loose_ ? tensor_.bytes() : 0);
    copy_bytes(device, loose_ ? spare.data() : data(), from, tensor_.bytes(), stream);
    if (!loose_) return;
    for_each_code(spare, [&](const char* row, i64 column, char& code) {
      code = static_cast<char>(get_code(tensor_.dtype, row, column));
    });
  }

 private:
  /// DLPack's numbers.
  enum Code {
    kSigned,
    kUnsigned,
    kFloat,
    kBfloat = 4,
    kE4m3 = 10,
    kE5m2 = 12,
    kE8m0 = 14,
    kE2m1 = 17
  };

  static std::optional<DType> type_of(nb::dlpack::dtype given) {
    constexpr std::pair<nb::dlpack::dtype, DType> kTypes[]{
        {{kBfloat, 16, 1}, DType::bf16},  {{kFloat, 16, 1}, DType::f16},
        {{kFloat, 32, 1}, DType::f32},    {{kSigned, 32, 1}, DType::i32},
        {{kE4m3, 8, 1}, DType::fp8_e4m3}, {{kE5m2, 8, 1}, DType::fp8_e5m2},
        {{kE8m0, 8, 1}, DType::ue8m0},    {{kE2m1, 4, 2}, DType::fp4_e2m1}};
    for (const auto& [known, type] : kTypes) {
      if (given == known) return type;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string type_name() const {
    const auto [code, bits, lanes] = array_.dtype();
    if (code > kFloat) return fmt::format("of DLPack's type {}, with {} bits", code, bits);
    return fmt::format("{}{}", std::array{"int", "uint", "float"}[code], bits);
  }

  /// Returns the type, if the exporter states it.
  std::optional<DType> open(nb::handle array, nb::handle exporter) try {
    nb::object exported = exporter(array);
    std::optional<DType> type;
    if (nb::isinstance<nb::tuple>(exported)) {
      type = nb::cast<DType>(exported[1]);
      exported = nb::object(exported[0]);
    }
    if (kind_ == Buffer::output) {
      nb::ndarray<> writable;
      if (!nb::try_cast(exported, writable, false)) refuse("cannot be written through DLPack");
      array_ = nb::ndarray<nb::ro>(writable);
    } else if (!nb::try_cast(exported, array_, false)) {
      refuse("cannot be read through DLPack");
    }
    return type;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    refuse("cannot be used: {}", nb::str(error.value()).c_str());
  }

  void check_layout(i64 last_size) const {
    const std::span shape(array_.shape_ptr(), array_.ndim());
    if (shape.size() != tensor_.shape.size() || shape.back() != last_size ||
        !std::equal(shape.begin(), shape.end() - 1, tensor_.shape.begin())) {
      Shape expected = tensor_.shape;
      expected.back() = last_size;
      refuse("has the shape {}, but the graph expects {}",
             to_string(Shape(shape.begin(), shape.end())), to_string(expected));
    }
    const std::span strides(array_.stride_ptr(), shape.size());
    for (i64 i = std::ssize(shape), dense = 1; i-- > 0; dense *= shape[i]) {
      if (shape[i] == 1 || strides[i] == dense) continue;
      refuse("has the strides {}, but must be contiguous",
             to_string(Shape(strides.begin(), strides.end())));
    }
  }

  template <class Visit>
  void for_each_code(std::vector<char>& packed, Visit visit) const {
    char* code = data();
    for (size_t row = 0; row < packed.size(); row += row_bytes(tensor_)) {
      for (i64 column = 0; column < tensor_.shape.back(); ++column)
        visit(&packed[row], column, *code++);
    }
  }

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    const char* role = kind_ == Buffer::input    ? "input"
                       : kind_ == Buffer::output ? "output"
                       : kind_ == Buffer::weight ? "weight"
                                                 : "state";
    fail("{} {} {}", role, quote(tensor_.name), fmt::format(format, std::forward<Args>(args)...));
  }

  Buffer::Kind kind_;
  const TensorInfo& tensor_;
  nb::ndarray<nb::ro> array_;
  bool loose_ = false;  ///< Values of under 8 bits have a byte each.
};

}  // namespace mpk::python
