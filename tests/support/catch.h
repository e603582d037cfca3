// Hides the difference between Catch2 2 and 3.
#pragma once

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <string>

#include "mpk/error.h"

namespace mpk::test {

/// The message of the error that `action` throws, which must be of this kind.
template <class Kind = InputError, class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

inline void check_has(const std::string& text, const std::string& part) {
  INFO(text);
  INFO("should contain: " << part);
  CHECK(text.find(part) != std::string::npos);
}

/// A suite that can be skipped sets this to a function that gives the reason, or "" to run.
inline std::string (*skip_reason)() = nullptr;

}  // namespace mpk::test
