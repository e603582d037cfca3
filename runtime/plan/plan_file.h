#pragma once

#include <filesystem>
#include <string>

#include "runtime/plan/plan_data.h"

namespace mpk {

/// Whether the file is named or starts like a plan.
bool is_plan_file(const std::filesystem::path& path);

/// Everything but the source and the cubin, as JSON for people and scripts.
std::string dump_table(const PlanData& plan);

}  // namespace mpk
