#pragma once

#include <filesystem>
#include <string>

#include "runtime/plan/plan_data.h"
#include "runtime/plan/records.h"

namespace mpk {

/// A stored table and its kernel follow this version's task types and launch.h. A change to those
/// after a release is a new version.
constexpr u64 kPlanVersion = 3;

/// Makes a plan of this version from the records of an earlier one. The compiler's library gives
/// its own as it is loaded.
using PlanUpgrader = Plan (*)(const PlanRecords&);
void set_plan_upgrader(PlanUpgrader upgrader) noexcept;

/// A graph's plan or a model's from its records, with `read_table` for each table's.
Plan assemble_plan(std::span<const PlanRecord> records, Plan (*read_table)(const PlanRecord&));

/// Whether the file is named or starts like a plan.
bool is_plan_file(const std::filesystem::path& path);

/// Everything but the source and the cubin, as JSON for people and scripts.
std::string dump_table(const PlanData& plan);

}  // namespace mpk
