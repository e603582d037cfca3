// A graph's plan is one record. A model's is a record of the model, and then one for each table.
#include "runtime/plan/plan_file.h"

#include <deque>
#include <fstream>

#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "runtime/plan/model.h"
#include "runtime/plan/verify.h"

namespace mpk {

namespace {

/// Sets each word of a struct from the JSON object of its fields.
VariantFields read_fields(const Json& json, const std::vector<std::string>& names) {
  if (json.size() != names.size()) fail("the plan is damaged: a struct has other fields");
  VariantFields fields;
  fields.reserve(names.size());
  for (const std::string& name : names) fields.push_back(json.at(name));
  return fields;
}

Json write_fields(const VariantFields& fields, const std::vector<std::string>& names) {
  Json json = Json::object();
  for (size_t i = 0; i < names.size(); ++i) json[names[i]] = fields[i];
  return json;
}

}  // namespace

// nlohmann::json finds these through their arguments' namespace.
// NOLINTBEGIN(misc-use-internal-linkage)
void to_json(Json& json, const Config& config) {
  json = write_fields(to_fields(config), field_names<Config>());
}

void from_json(const Json& json, Config& config) {
  config = from_fields<Config>(read_fields(json, field_names<Config>()));
}

void to_json(Json& json, const TaskVariant& variant) {
  json = {{"type", variant.type->name},
          {"fields", write_fields(variant.fields, variant.type->field_names())}};
}

void from_json(const Json& json, TaskVariant& variant) {
  const std::string name = json.at("type");
  const auto type = std::ranges::find(task_types(), name, &TaskType::name);
  if (type == task_types().end()) fail("the plan uses an unknown type of task, {}", quote(name));
  variant.type = *type;
  variant.fields = read_fields(json.at("fields"), variant.type->field_names());
}
// NOLINTEND(misc-use-internal-linkage)

// These field names are the format.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorInfo, name, dtype, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Buffer, kind, tensor, rows, pitch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Packing, layout, weight, first, count, interleave, buffer,
                                   matrices, codes, scales, lane_bits, group, scaled, run,
                                   padded_run, zero_points)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Operation, label, variant, axis, rows_per_item, operands,
                                   scalars, first_task, tasks, value, value_operand, packs_value,
                                   extra_results)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tile, row, rows, column, columns, k, depth, slice)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Table, workers, buffers, packings, constants, variants,
                                   operations, loop_flag)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CustomCode, name, signature, file, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlanData, name, dims, inputs, weights, states, outputs, axes, cc,
                                   kernel_cc, config, stage_weight_bytes, table, estimate_us,
                                   custom)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelLimits, batch, context, pool_pages, vocabulary, drafts,
                                   looks_up, state_slots, has_mtp, window, window_pages)
NLOHMANN_JSON_SERIALIZE_ENUM(TableRole, {{TableRole::decode, "decode"},
                                         {TableRole::mixed, "mixed"},
                                         {TableRole::sampler, "sampler"},
                                         {TableRole::verify, "verify"}})
static_assert(sizeof(Task) == 48, "stored plans have this layout");

namespace {

PlanUpgrader plan_upgrader = nullptr;

template <class T>
std::vector<T> to_vector(std::string_view bytes) {
  if (bytes.size() % sizeof(T) != 0) fail("the plan is damaged: a section ends inside an entry");
  std::vector<T> items(bytes.size() / sizeof(T));
  if (!items.empty()) std::memcpy(items.data(), bytes.data(), bytes.size());
  return items;
}

Plan read_table(const PlanRecord& record) {
  PlanData plan = record.description();
  plan.source = record.sections[PlanRecord::kSource];
  plan.table.tasks = to_vector<Task>(record.sections[PlanRecord::kTasks]);
  plan.table.signals = to_vector<int>(record.sections[PlanRecord::kSignals]);
  plan.table.events = to_vector<int>(record.sections[PlanRecord::kEvents]);
  plan.cubin = record.sections[PlanRecord::kCubin];
  verify(plan);
  return PlanData::wrap(std::move(plan));
}

Plan read_plan(std::string_view file) try {
  const PlanRecords plan = read_records(file, kPlanVersion);
  if (plan.version == kPlanVersion) return assemble_plan(plan.records, read_table);
  if (plan_upgrader == nullptr) {
    fail("the plan has the earlier format version {}; upgrade it with `mpk-compile OLD -o NEW`",
         plan.version);
  }
  return plan_upgrader(plan);
} catch (const Json::exception& error) {
  fail("the plan is damaged: {}", error.what());
}

}  // namespace

Plan assemble_plan(std::span<const PlanRecord> records, Plan (*read_table)(const PlanRecord&)) {
  if (records.size() == 1) return read_table(records[0]);
  const Json description = records[0].description();
  Model model{.graph = std::string(records[0].sections[PlanRecord::kSource]),
              .settings = description.at("settings"),
              .limits = description.at("limits")};
  for (size_t i = 1; i < records.size(); ++i) {
    model.tables.push_back({description.at("roles").at(i - 1), read_table(records[i])});
  }
  return Model::wrap(std::move(model));
}

void set_plan_upgrader(PlanUpgrader upgrader) noexcept { plan_upgrader = upgrader; }

Plan::Plan(std::shared_ptr<const PlanData> data) : data_(std::move(data)) {}
const std::vector<TensorInfo>& Plan::inputs() const { return data_->inputs; }
const std::vector<TensorInfo>& Plan::weights() const { return data_->weights; }
const std::vector<TensorInfo>& Plan::outputs() const { return data_->outputs; }
int Plan::batch() const { return data_->batch(); }

Plan Plan::load(const std::filesystem::path& path) {
  const MappedFile file(path);
  return in_context(path.string(), [&] { return read_plan(file.bytes()); });
}

void Plan::save(const std::filesystem::path& path) const {
  PlanRecords file{.version = kPlanVersion};
  std::deque<std::string> descriptions;
  const auto add = [&](const PlanData& plan) {
    const Table& table = plan.table;
    file.records.push_back({{plan.source, descriptions.emplace_back(to_text(plan)),
                             bytes_of(table.tasks.data(), table.tasks.size()),
                             bytes_of(table.signals.data(), table.signals.size()),
                             bytes_of(table.events.data(), table.events.size()), plan.cubin}});
  };
  if (model_) {
    Json description{{"settings", model_->settings}, {"limits", model_->limits}};
    for (const ModelTable& table : model_->tables) description["roles"].push_back(table.role);
    file.records.push_back({{model_->graph, descriptions.emplace_back(to_text(description))}});
    for (const ModelTable& table : model_->tables) add(*table.plan.data_);
  } else {
    add(*data_);
  }
  write_file(path, {write_records(file)});
}

bool is_plan_file(const std::filesystem::path& path) {
  if (path.extension() == ".plan") return true;
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return false;  // Reading would drain a pipe.
  std::string start(kPlanMagic.size(), 0);
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kPlanMagic;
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
