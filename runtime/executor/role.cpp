#include "runtime/executor/role.h"

#include "runtime/io/fail.h"

namespace mpk {

Role::Role(std::string_view name, const std::vector<TensorInfo>& tensors) : name_(name) {
  for (const TensorInfo& tensor : tensors) add(tensor);
}

size_t Role::add(const TensorInfo& tensor) {
  const auto [entry, is_new] = index_.try_emplace(tensor.name, tensors_.size());
  if (is_new) {
    tensors_.push_back(tensor);
    bound_.push_back(false);
  }
  check_matches(name_, tensors_[entry->second], tensor);
  return entry->second;
}

size_t Role::find(const TensorInfo& given, const void* data) const {
  const auto found = index_.find(given.name);
  if (found == index_.end()) fail("the plan has no {} named {}", name_, quote(given.name));
  check_matches(name_, tensors_[found->second], given);
  if (data == nullptr) fail("{} {}: its pointer is null", name_, quote(given.name));
  return found->second;
}

void Role::check_all_bound() const {
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (!bound_[i]) fail("{} {} is missing: it was not bound", name_, quote(tensors_[i].name));
  }
}

}  // namespace mpk
