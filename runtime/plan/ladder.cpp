#include "runtime/plan/ladder.h"

#include <fmt/format.h>

#include <array>
#include <vector>

#include "runtime/io/fail.h"

namespace mpk {
namespace {

constexpr int KiB = 1024;
using enum TaskSet;
using enum NarrowMma;

// SM120 is numerically above Hopper, but has under half its shared memory and no WGMMA.
constexpr std::array<Rung, 10> kLadder{{
    {80, "sm_80", 166'912, ampere, false, none, 108, 1900, 16 * KiB, 48 * KiB, 0},   // A100 80GB
    {86, "sm_86", 101'376, ampere, false, none, 82, 880, 16 * KiB, 32 * KiB, 0},     // RTX 3090
    {87, "sm_87", 166'912, ampere, false, none, 16, 190, 16 * KiB, 48 * KiB, 0},     // AGX Orin
    {89, "sm_89", 101'376, ampere, false, fp8, 128, 950, 16 * KiB, 32 * KiB, 0},     // RTX 4090
    {90, "sm_90a", 232'448, hopper, true, fp8, 132, 3200, 16 * KiB, 64 * KiB, 5},    // H100 SXM
    {100, "sm_100a", 232'448, ampere, true, fp8, 148, 7500, 24 * KiB, 96 * KiB, 0},  // B200
    {103, "sm_103a", 232'448, ampere, true, fp8, 148, 7500, 24 * KiB, 96 * KiB, 0},  // B300
    {110, "sm_110a", 232'448, ampere, true, fp8, 20, 260, 16 * KiB, 48 * KiB, 0},    // AGX Thor
    {120, "sm_120a", 101'376, ampere, true, all, 170, 1700, 16 * KiB, 48 * KiB, 0},  // RTX 5090
    {121, "sm_121a", 101'376, ampere, true, all, 48, 260, 16 * KiB, 48 * KiB, 0},    // DGX Spark
}};

}  // namespace

std::span<const Rung> ladder() { return kLadder; }

const Rung& find_rung(int cc) {
  std::vector<int> known;
  for (const Rung& rung : kLadder) {
    if (rung.cc == cc) return rung;
    known.push_back(rung.cc);
  }
  fail("compute capability {} is not supported; the supported ones are {}", cc,
       fmt::join(known, ", "));
}

void check_can_rehearse(const Rung& rung, const Rung& gpu) {
  const auto refuse = [&](std::string_view what) {
    fail("cc{} cannot be rehearsed on this cc{} GPU, which lacks {}", rung.cc, gpu.cc, what);
  };
  if (rung.task_set == hopper && gpu.task_set != hopper) refuse("WGMMA");
  if (rung.bulk_copy && !gpu.bulk_copy) refuse("bulk copies");
  if (rung.shared_bytes > gpu.shared_bytes) {
    refuse(
        fmt::format("{} bytes of shared memory (it has {})", rung.shared_bytes, gpu.shared_bytes));
  }
}

std::string_view to_string(TaskSet set) { return set == hopper ? "hopper" : "ampere"; }

}  // namespace mpk
