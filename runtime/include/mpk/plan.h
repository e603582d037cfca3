#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "mpk/error.h"
#include "mpk/tensor.h"

namespace mpk {

struct Model;
struct PlanData;

/// A compiled graph: its task table and its kernel, with no address and no weight value.
/// It never changes, and is cheap to copy.
class Plan {
 public:
  /// Reads and verifies a plan file. A program that links the compiler also reads the plans of
  /// earlier versions, by compiling them again.
  static Plan load(const std::filesystem::path& path);
  void save(const std::filesystem::path& path) const;

  [[nodiscard]] const std::vector<TensorInfo>& inputs() const;
  [[nodiscard]] const std::vector<TensorInfo>& weights() const;
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const;
  /// The most live rows that a run can have.
  [[nodiscard]] int batch() const;

 private:
  friend struct Model;
  friend struct PlanData;
  explicit Plan(std::shared_ptr<const PlanData> data);
  std::shared_ptr<const PlanData> data_;
  std::shared_ptr<const Model> model_;
};

}  // namespace mpk
