#include "tasks/formats/numbers.h"

#include <cmath>
#include <set>

#include "tasks/gemm/linear/layout.h"
#include "tests/support/catch.h"

namespace mpk::test {

TEST_CASE("every 16-bit value survives a round trip") {
  int wrong = 0;
  for (u32 code = 0; code < 65536; ++code) {
    const auto bits = static_cast<u16>(code);
    const auto native = static_cast<float>(std::bit_cast<_Float16>(bits));
    const bool f16 = std::isnan(native) ? std::isnan(from_f16(bits))
                                        : from_f16(bits) == native && to_f16(native) == bits;
    const float wide = from_bf16(bits);
    const bool bf16 =
        std::isnan(wide) ? std::isnan(from_bf16(to_bf16(wide))) : to_bf16(wide) == bits;
    wrong += f16 && bf16 ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("f16 rounds as the compiler's own type does") {
  int wrong = 0;
  // Each float of 13 mantissa bits, which includes all ties, and the floats beside it.
  for (u32 high = 0; high < 1U << 22; ++high) {
    for (const u32 bits : {(high << 10) - 1, high << 10, (high << 10) + 1}) {
      const float value = float_of(bits);
      wrong += to_f16(value) == std::bit_cast<u16>(static_cast<_Float16>(value)) ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("bf16 rounds ties to even") {
  CHECK(from_bf16(to_bf16(257)) == 256);
  CHECK(from_bf16(to_bf16(259)) == 260);
  CHECK(from_bf16(to_bf16(257.5)) == 258);
}

TEST_CASE("UE8M0 takes the nearest power of two, with ties going up") {
  for (u32 code = 0; code < 254; ++code) {
    const float value = from_narrow(DType::ue8m0, code);
    CHECK(value == std::ldexp(1.0F, static_cast<int>(code) - 127));
    CHECK(to_narrow(DType::ue8m0, 1.49F * value) == code);
    CHECK(to_narrow(DType::ue8m0, 1.5F * value) == code + 1);
  }
  CHECK(to_narrow(DType::ue8m0, INFINITY) == 254);
}

TEST_CASE("the swizzle spreads a chunk of eight lines over all banks") {
  for (u32 chunk = 0; chunk < 8; ++chunk) {
    std::set<u32> banks;
    for (u32 line = 8; line < 16; ++line) {
      CHECK(linear::chunk_offset(line, chunk) / linear::kLineBytes == line);
      banks.insert(linear::chunk_offset(line, chunk) % linear::kLineBytes);
    }
    CHECK(banks.size() == 8);
  }
}

TEST_CASE("the order of a narrow matrix's bits is the one that stored plans expect") {
  using enum DType;
  u64 digest = 0;
  for (const DType codes : {fp8_e4m3, fp8_e5m2, fp6_e2m3, fp6_e3m2, fp4_e2m1}) {
    for (const int lane_bits : {16, 8, 4}) {
      const linear::Format format{codes, lane_bits};
      if (!format.is_valid()) continue;
      const linear::Deal deal = linear::deal_of(format);
      int bits = 0;
      for (const auto& [target, word, rotation, mask] : std::span(deal.terms, deal.count)) {
        bits += std::popcount(mask);
        digest = random_bits(digest + mask, target << 16 | word << 8 | rotation);
      }
      CHECK(bits == 32 * format.chunks());
    }
  }
  CHECK(digest == 0x43d079b22efbbf72);
}

TEST_CASE("a gate row and its up row lie eight apart, and give one column") {
  for (int row = 0; row < 100; ++row) {
    const int gate = linear::packed_row(row, linear::Interleave::gate);
    CHECK(linear::packed_row(row, linear::Interleave::up) == gate + 8);
    CHECK(linear::gated_column(gate) == row);
  }
}

}  // namespace mpk::test
