#pragma once

#include <map>

#include "runtime/io/tensor.h"

namespace mpk {

/// The tensors that a caller binds in one role, such as "input", and which of them are bound.
class Role {
 public:
  explicit Role(std::string_view name) : name_(name) {}
  Role(std::string_view name, const std::vector<TensorInfo>& tensors);

  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] const std::vector<TensorInfo>& tensors() const { return tensors_; }

  /// Returns its index. A name that is there already must have the same type and shape.
  size_t add(const TensorInfo& tensor);
  /// The index of a tensor that the caller offers. Throws unless it is one of these.
  [[nodiscard]] size_t find(const TensorInfo& given, const void* data) const;
  void set_bound(size_t index, bool is_bound = true) { bound_[index] = is_bound; }
  void check_all_bound() const;

 private:
  std::string_view name_;
  std::vector<TensorInfo> tensors_;
  std::map<std::string, size_t> index_;
  std::vector<bool> bound_;
};

}  // namespace mpk
