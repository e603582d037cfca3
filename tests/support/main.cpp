#define CATCH_CONFIG_RUNNER
#include <iostream>

#include "tests/support/catch.h"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  const std::string reason = mpk::test::skip_reason != nullptr ? mpk::test::skip_reason() : "";
  if (!reason.empty()) {
    std::cout << "skipped: " << reason << "\n";
    return kSkipped;
  }
  return Catch::Session().run(argc, argv) == 0 ? 0 : 1;
}
