#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace mpk {

/// Throws if the file is longer than `limit`, without reading it all.
std::string read_file(const std::filesystem::path& path, size_t limit);

/// Writes beside `path` and renames, so that a failure leaves an older file whole.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

/// A read-only view of a whole file.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

constexpr std::uint64_t kEmptyChecksum = 0xcbf29ce484222325;

/// 64-bit FNV-1a, which can be continued. It detects damage, not forgery.
std::uint64_t checksum(std::string_view bytes, std::uint64_t start = kEmptyChecksum);

template <class T>
std::string_view bytes_of(const T* data, size_t count = 1) {
  return {reinterpret_cast<const char*>(data), count * sizeof(T)};
}

}  // namespace mpk
