#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "mpk/error.h"
#include "mpk/tensor.h"

namespace mpk {

struct PlanData;

/// A compiled graph: its task table and its kernel, with no address and no weight value.
/// It never changes, and is cheap to copy.
class Plan {
 public:
  /// Reads and verifies a plan file.
  static Plan load(const std::filesystem::path& path);
  void save(const std::filesystem::path& path) const;

  [[nodiscard]] const std::vector<TensorInfo>& inputs() const;
  [[nodiscard]] const std::vector<TensorInfo>& weights() const;
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const;
  /// The most live rows that a run can have.
  [[nodiscard]] int batch() const;

 private:
  friend struct PlanData;
  explicit Plan(std::shared_ptr<const PlanData> data);
  std::shared_ptr<const PlanData> data_;
};

}  // namespace mpk
