#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "mpk/error.h"

namespace mpk {

template <class Kind = InputError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Kind(fmt::format(format, std::forward<Args>(args)...));
}

/// Calls `action`, and puts `context` before the message of an InputError that it throws.
template <class Action>
auto in_context(std::string_view context, Action&& action) {
  try {
    return action();
  } catch (const InputError& error) {
    fail("{}: {}", context, error.what());
  }
}

/// A user's text for a message: in quotes, with control characters escaped, and cut if long.
std::string quote(std::string_view text);

/// Such as "10.9 GB".
std::string byte_count(double bytes);

}  // namespace mpk
