#pragma once

#include <iosfwd>
#include <memory>

#include "mpk/executor.h"

namespace mpk {

/// What can be allocated now, without pushing other programs' memory out.
size_t free_bytes(Device device);

/// Throws InputError if `device` has no room for this many bytes. `what` is the message's subject.
void check_room(Device device, double bytes, std::string_view what);

/// Copies between host memory and memory on `device`, either way, after the work queued on
/// `stream`. It is complete on return.
void copy_bytes(Device device, void* to, const void* from, size_t bytes, Stream stream = nullptr);

/// The same, but it may return first, so both sides must stay as they are until `stream` is done.
void queue_copy(Device device, void* to, const void* from, size_t bytes, Stream stream);

/// Whether the host can read what a caller gave for use on `device`.
bool is_on_host(Device device, const void* data);

/// MemAvailable, in bytes, from the text of /proc/meminfo.
size_t available_bytes(std::istream& meminfo);

/// Zeroed bytes on the GPU or the host.
class Memory {
 public:
  Memory() = default;
  Memory(Device device, size_t bytes);
  /// On the host, where `device` can read and write it too.
  static Memory shared_with(Device device, size_t bytes);

  [[nodiscard]] char* data() const { return data_.get(); }
  [[nodiscard]] size_t size() const { return size_; }

  /// Complete on return.
  void fill(unsigned char byte);

 private:
  Device device_ = Device::cpu;
  size_t size_ = 0;
  std::unique_ptr<char, void (*)(void*)> data_{nullptr, nullptr};
};

}  // namespace mpk
