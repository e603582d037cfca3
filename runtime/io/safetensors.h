#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "runtime/io/file.h"
#include "runtime/io/tensor.h"

namespace mpk {

/// A mapped safetensors file.
class Safetensors {
 public:
  explicit Safetensors(const std::filesystem::path& path);

  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool has(const std::string& name) const { return entries_.contains(name); }
  /// Throws if the tensor is missing, or of a type that mpk does not have.
  [[nodiscard]] HostTensor tensor(const std::string& name) const;
  /// Of a U8 tensor, and empty for any other.
  [[nodiscard]] Shape shape_of_bytes(const std::string& name) const;
  /// As `tensor`, but U8 bytes that hold the rows of a narrow tensor like `wanted` are read as
  /// that.
  [[nodiscard]] HostTensor tensor(const std::string& name, const TensorInfo& wanted) const;
  /// As `tensor`, but an I64 vector becomes f32.
  [[nodiscard]] HostTensor integers_as_floats(const std::string& name) const;

 private:
  struct Entry {
    std::string dtype;
    Shape shape;
    std::string_view bytes;
  };

  void read_header();

  std::string path_;
  std::shared_ptr<MappedFile> file_;
  std::map<std::string, Entry> entries_;
};

void save_safetensors(const std::filesystem::path& path, std::span<const HostTensor> tensors);

}  // namespace mpk
