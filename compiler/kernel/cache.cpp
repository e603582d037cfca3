// An entry is a cubin, then the checksum of its key and that cubin.
#include "compiler/kernel/cache.h"

#include <cstdlib>
#include <optional>

#include "runtime/io/fail.h"
#include "runtime/io/file.h"

namespace mpk {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"MPK_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "mpk"}, {"HOME", ".cache/mpk"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return fs::path(value) / below;
  }
  return std::nullopt;
}

std::optional<std::string> read_entry(const fs::path& path, std::uint64_t key) try {
  const std::string entry = read_file(path, size_t{1} << 30);
  std::string cubin = entry.substr(0, entry.size() - sizeof key);
  const std::uint64_t sum = checksum(cubin, key);
  if (entry.ends_with(bytes_of(&sum))) return cubin;
  return std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

bool write_entry(const fs::path& path, std::uint64_t key, const std::string& cubin) try {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const std::uint64_t sum = checksum(cubin, key);
  write_file(path, {cubin, bytes_of(&sum)});
  return true;
} catch (const InputError&) {
  return false;
}

}  // namespace

std::string cached_kernel(std::uint64_t key, const std::function<std::string()>& build) {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return build();
  const fs::path path = *folder / fmt::format("{:016x}.cubin", key);
  if (std::optional<std::string> cubin = read_entry(path, key)) return *std::move(cubin);
  std::string cubin = build();
  write_entry(path, key, cubin);
  return cubin;
}

}  // namespace mpk
