#include "runtime/io/file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <memory>
#include <random>

#include "runtime/io/fail.h"

namespace mpk {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

[[noreturn]] void fail_to(std::string_view verb, const fs::path& path, int code = errno) {
  fail("cannot {} {}: {}", verb, path.string(), std::generic_category().message(code));
}

File open_to_read(const fs::path& path) {
  File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail_to("read", path);
  return file;
}

bool write_all(const fs::path& path, const std::vector<std::string_view>& parts) {
  const File file(std::fopen(path.c_str(), "wb"));
  if (!file) return false;
  for (const std::string_view part : parts) {
    if (!part.empty() && std::fwrite(part.data(), part.size(), 1, file.get()) != 1) return false;
  }
  return std::fflush(file.get()) == 0 && (fsync(fileno(file.get())) == 0 || errno == EINVAL);
}

}  // namespace

std::string read_file(const fs::path& path, size_t limit) {
  const File file = open_to_read(path);
  std::string text;
  std::vector<char> chunk(1 << 16);
  while (std::feof(file.get()) == 0) {
    text.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
    if (std::ferror(file.get()) != 0) fail_to("read", path);
    if (text.size() > limit) {
      fail("{}: the file is larger than the limit of {} MiB", path.string(), limit >> 20);
    }
  }
  return text;
}

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  std::error_code error;
  if (fs::is_other(fs::status(path, error))) {  // A rename would replace a pipe or a device.
    if (!write_all(path, parts)) fail_to("write", path);
    return;
  }
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) fail_to("write", path, error.value());
  const fs::path temporary = fmt::format("{}.{:08x}.tmp", target.string(), std::random_device{}());
  const fs::file_status old = fs::status(target, error);
  const bool written = write_all(temporary, parts);
  if (written && fs::exists(old)) fs::permissions(temporary, old.permissions(), error);
  if (!written || std::rename(temporary.c_str(), target.c_str()) != 0) {
    const int code = errno;
    fs::remove(temporary, error);
    fail_to("write", path, code);
  }
}

MappedFile::MappedFile(const fs::path& path) {
  const File file = open_to_read(path);
  std::error_code error;
  const size_t size = fs::file_size(path, error);
  if (error) fail_to("read", path, error.value());
  if (size == 0) return;
  const void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (data == MAP_FAILED) fail_to("map", path);
  bytes_ = {static_cast<const char*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

std::uint64_t checksum(std::string_view bytes, std::uint64_t start) {
  for (const char byte : bytes) start = (start ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return start;
}

}  // namespace mpk
