#define CATCH_CONFIG_RUNNER
#include <iostream>

#include "tests/support/catch.h"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  const bool listing = argc > 1 && std::string(argv[1]).starts_with("--list");
  const bool may_skip = mpk::test::skip_reason != nullptr && !listing;
  const std::string reason = may_skip ? mpk::test::skip_reason() : "";
  if (!reason.empty()) {
    std::cout << "skipped: " << reason << "\n";
    return kSkipped;
  }
  return Catch::Session().run(argc, argv) == 0 ? 0 : 1;
}
