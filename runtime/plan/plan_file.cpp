// A plan file is a header, six sections, and a checksum of all that. Numbers are little-endian.
// A model's companions follow, each in that same form.
#include "runtime/plan/plan_file.h"

#include <fstream>

#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "runtime/io/json.h"
#include "runtime/plan/verify.h"

namespace mpk {

// These field names are the format. A field that older plans lack has its default.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorInfo, name, dtype, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Config, task_set, bulk_copy, ring_bytes,
                                                bytes_in_flight, scratch_bytes, note_floats,
                                                bindings, loops, easing, traces, narrow_mma)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Buffer, kind, tensor, rows, pitch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Packing, layout, weight, first, count, interleave,
                                                buffer, matrices, codes, scales, lane_bits, group,
                                                scaled, run, padded_run)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TaskVariant, type, fields)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Operation, label, variant, rows_per_item, operands,
                                                scalars, first_task, tasks, value, value_operand,
                                                extra_results)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tile, row, rows, column, columns, k, depth, slice)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Table, workers, buffers, packings, constants, variants,
                                   operations)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CustomCode, name, signature, file, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(PlanData, name, dims, inputs, weights, states,
                                                outputs, batch, cc, kernel_cc, config, table,
                                                estimate_us, settings, custom)

namespace {

constexpr std::array<char, 8> kMagic{'M', 'P', 'K', 'P', 'L', 'A', 'N', '\n'};
constexpr u64 kVersion = 1;

enum Section { kSource, kDescription, kTasks, kSignals, kEvents, kCubin, kSections };

struct Header {
  std::array<char, 8> magic = kMagic;
  u64 version = kVersion;
  u64 companions = 0;
  std::array<u64, kSections> sizes{};
};
static_assert(sizeof(Header) == 72 && sizeof(Task) == 48, "stored plans have these layouts");

template <class T>
std::vector<T> to_vector(std::string_view bytes) {
  if (bytes.size() % sizeof(T) != 0) fail("the plan is damaged: a section ends inside a record");
  std::vector<T> items(bytes.size() / sizeof(T));
  if (!items.empty()) std::memcpy(items.data(), bytes.data(), bytes.size());
  return items;
}

/// A task type may gain fields at its end, for which zero means what it did before.
void add_later_fields(TaskVariant& variant) {
  const TaskType* type = find_task_type(variant.type);
  if (type != nullptr && variant.fields.size() < type->fields.size()) {
    variant.fields.resize(type->fields.size());
  }
}

void check_integers(Json description) {
  description.erase("estimate_us");
  description.at("table").erase("constants");
  if (has_reals(description)) fail("the plan is damaged: a count or size is not an integer");
}

class Reader {
 public:
  explicit Reader(std::string_view file) : file_(file), rest_(file) {}

  PlanData read() {
    if (!bytes_of(&kMagic).starts_with(file_.substr(0, kMagic.size()))) fail("not an mpk plan");
    u64 companions = 0;
    PlanData plan = read_one(companions);
    for (u64 i = 0, ignored = 0; i < companions; ++i) {
      plan.companions.push_back(PlanData::wrap(read_one(ignored)));
    }
    if (!rest_.empty()) fail("the plan was altered or damaged: it goes on past its end");
    return plan;
  }

 private:
  std::string_view take(u64 size) {
    if (size > rest_.size()) fail("the plan is truncated: it ends after {} bytes", file_.size());
    const std::string_view part = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return part;
  }

  PlanData read_one(u64& companions) {
    const std::string_view start = rest_;
    const Header header = to_vector<Header>(take(sizeof(Header))).front();
    if (header.version != kVersion) {
      fail("the plan has format version {}, and this mpk reads version {}", header.version,
           kVersion);
    }
    std::array<std::string_view, kSections> sections;
    for (size_t i = 0; i < kSections; ++i) sections[i] = take(header.sizes[i]);
    const u64 actual = checksum(start.substr(0, start.size() - rest_.size()));
    if (take(sizeof actual) != bytes_of(&actual)) {
      fail("the plan was altered or damaged: its checksum does not match");
    }
    companions = header.companions;
    PlanData plan;
    try {
      const Json description = parse_json(sections[kDescription], kMaxPlanJsonValues);
      check_integers(description);
      description.get_to(plan);
    } catch (const Json::exception& error) {
      fail("the plan is damaged: {}", error.what());
    }
    plan.source = sections[kSource];
    plan.table.tasks = to_vector<Task>(sections[kTasks]);
    plan.table.signals = to_vector<int>(sections[kSignals]);
    plan.table.events = to_vector<int>(sections[kEvents]);
    plan.cubin = sections[kCubin];
    for (TaskVariant& variant : plan.table.variants) add_later_fields(variant);
    verify(plan);
    return plan;
  }

  std::string_view file_, rest_;
};

void append(std::string& file, const PlanData& plan) {
  const Table& table = plan.table;
  const std::string description = to_text(plan);
  const std::array<std::string_view, kSections> sections{
      plan.source,
      description,
      bytes_of(table.tasks.data(), table.tasks.size()),
      bytes_of(table.signals.data(), table.signals.size()),
      bytes_of(table.events.data(), table.events.size()),
      plan.cubin};
  Header header{.companions = plan.companions.size()};
  for (size_t i = 0; i < kSections; ++i) header.sizes[i] = sections[i].size();
  const size_t start = file.size();
  file += bytes_of(&header);
  for (const std::string_view section : sections) file += section;
  const u64 sum = checksum(std::string_view(file).substr(start));
  file += bytes_of(&sum);
}

}  // namespace

Plan::Plan(std::shared_ptr<const PlanData> data) : data_(std::move(data)) {}
const std::vector<TensorInfo>& Plan::inputs() const { return data_->inputs; }
const std::vector<TensorInfo>& Plan::weights() const { return data_->weights; }
const std::vector<TensorInfo>& Plan::outputs() const { return data_->outputs; }
int Plan::batch() const { return data_->batch; }

Plan Plan::load(const std::filesystem::path& path) {
  const MappedFile file(path);
  return PlanData::wrap(in_context(path.string(), [&] { return Reader(file.bytes()).read(); }));
}

void Plan::save(const std::filesystem::path& path) const {
  std::string file;
  append(file, *data_);
  for (const Plan& companion : data_->companions) append(file, *companion.data_);
  write_file(path, {file});
}

bool is_plan_file(const std::filesystem::path& path) {
  if (path.extension() == ".plan") return true;
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return false;  // Reading would drain a pipe.
  std::array<char, kMagic.size()> start{};
  std::ifstream(path, std::ios::binary).read(start.data(), start.size());
  return start == kMagic;
}

std::string dump_table(const PlanData& plan) {
  Json json = plan;
  json["table"]["events"] = plan.table.events;
  Json& tasks = json["table"]["tasks"];
  for (const Task& task : plan.table.tasks) {
    const auto signals = plan.table.signals_of(task);
    tasks.push_back({{"operation", task.operation},
                     {"worker", task.worker},
                     {"tile", task.tile},
                     {"wait", task.wait},
                     {"signals", std::vector(signals.begin(), signals.end())}});
  }
  return to_text(json) + "\n";
}

}  // namespace mpk
