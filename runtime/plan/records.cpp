#include "runtime/plan/records.h"

#include <cstring>

#include "runtime/io/fail.h"
#include "runtime/io/file.h"

namespace mpk {
namespace {

struct RecordHeader {
  std::array<char, kPlanMagic.size()> magic{};
  u64 version = 0;
  u64 following = 0;  ///< In the first record: how many more there are.
  std::array<u64, PlanRecord::kSections> sizes{};
};
static_assert(sizeof(RecordHeader) == 72);

}  // namespace

Json PlanRecord::description() const {
  Json json = parse_json(sections[kDescription], kMaxPlanJsonValues);
  Json integers = json;
  integers.erase("estimate_us");
  if (integers.contains("table")) integers["table"].erase("constants");
  if (has_reals(integers)) fail("the plan is damaged: a count or size is not an integer");
  return json;
}

PlanRecords read_records(std::string_view file, u64 newest_version) {
  if (!kPlanMagic.starts_with(file.substr(0, kPlanMagic.size()))) fail("not an mpk plan");
  size_t at = 0;
  const auto take = [&](u64 size) {
    if (size > file.size() - at) fail("the plan is truncated: it ends after {} bytes", file.size());
    at += size;
    return file.substr(at - size, size);
  };
  PlanRecords plan;
  for (u64 last = 0; plan.records.size() <= last;) {
    const size_t start = at;
    RecordHeader header;
    std::memcpy(&header, take(sizeof header).data(), sizeof header);
    if (header.version < 1 || header.version > newest_version) {
      fail("the plan has format version {}, and this mpk reads versions up to {}", header.version,
           newest_version);
    }
    if (plan.records.empty()) {
      plan.version = header.version;
      last = header.following;
    }
    PlanRecord& record = plan.records.emplace_back();
    for (size_t i = 0; i < PlanRecord::kSections; ++i) record.sections[i] = take(header.sizes[i]);
    const u64 actual = checksum(file.substr(start, at - start));
    if (take(sizeof actual) != bytes_of(&actual))
      fail("the plan was altered or damaged: its checksum does not match");
  }
  if (at != file.size()) fail("the plan was altered or damaged: it goes on past its end");
  return plan;
}

std::string write_records(const PlanRecords& plan) {
  std::string file;
  for (const PlanRecord& record : plan.records) {
    const size_t start = file.size();
    RecordHeader header{.version = plan.version,
                        .following = start == 0 ? plan.records.size() - 1 : 0};
    kPlanMagic.copy(header.magic.data(), header.magic.size());
    for (size_t i = 0; i < PlanRecord::kSections; ++i) header.sizes[i] = record.sections[i].size();
    file += bytes_of(&header);
    for (const std::string_view section : record.sections) file += section;
    const u64 sum = checksum(std::string_view(file).substr(start));
    file += bytes_of(&sum);
  }
  return file;
}

}  // namespace mpk
