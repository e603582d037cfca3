// The frame of a plan file, which every format version shares: records of a header, six sections
// and a checksum of those. Numbers are little-endian.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/io/json.h"
#include "tasks/common/base.h"

namespace mpk {

constexpr std::string_view kPlanMagic = "MPKPLAN\n";

struct PlanRecord {
  enum Section { kSource, kDescription, kTasks, kSignals, kEvents, kCubin, kSections };
  std::array<std::string_view, kSections> sections{};

  /// Throws if a number in it that must be an integer is not.
  [[nodiscard]] Json description() const;
};

struct PlanRecords {
  u64 version = 0;
  std::vector<PlanRecord> records;  ///< At least one.
};

/// The result points into `file`.
PlanRecords read_records(std::string_view file, u64 newest_version);
std::string write_records(const PlanRecords& plan);

}  // namespace mpk
