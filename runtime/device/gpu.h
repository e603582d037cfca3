#pragma once

#include <optional>
#include <string>

#include "mpk/executor.h"

namespace mpk {

struct Gpu {
  int ordinal;
  std::string name;
  int cc;
  int sms;
  int shared_bytes;  ///< The most that one block can have.
  int l2_bytes;
  bool integrated;  ///< It shares the host's memory.
};

/// The calling thread's current device. Empty where there is no driver or no device; any other
/// failure, such as a driver that is too old, throws.
std::optional<Gpu> find_gpu();

/// The same, but an absent GPU throws too.
Gpu require_gpu();

/// Device::gpu or Device::cpu.
Device resolve(Device device);

}  // namespace mpk
