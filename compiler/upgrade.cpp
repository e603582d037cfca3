// Opens the plans of earlier format versions, by compiling their source again as they were.
#include <set>

#include "compiler/model/import.h"
#include "compiler/recipe.h"
#include "runtime/io/fail.h"
#include "runtime/plan/plan_file.h"
#include "tasks/gemm/grouped/params.h"

namespace mpk {
namespace {

/// The weight rows and the blocks of a stage, for each variant of a product.
using StageShapes = std::set<std::pair<int, int>>;

StageShapes stage_shapes(const Plan& plan) {
  StageShapes shapes;
  const auto add = [&](const linear::Variant& v) { shapes.emplace(v.weight_rows, v.stage_blocks); };
  for (const TaskVariant& variant : PlanData::of(plan).table.variants) {
    if (variant.is<linear::Variant>()) add(from_fields<linear::Variant>(variant.fields));
    if (variant.is<grouped::Variant>()) add(from_fields<grouped::Variant>(variant.fields).product);
  }
  return shapes;
}

/// Version 1 did not store the size that tuning gave its stages, so this finds one that gives the
/// same stages.
int find_stage_bytes(Recipe recipe, const Json& variants) {
  StageShapes stored;
  for (const Json& variant : variants) {
    if (variant.at("family") == "linear" || variant.at("family") == "grouped")
      stored.emplace(variant.at("fields").at(2), variant.at("fields").at(3));
  }
  recipe.target.kernel_cc = 0;
  const int untuned = recipe.target.rung.stage_weight_bytes;
  for (const int kib : {untuned / 1024, 8, 16, 24, 32, 40, 48}) {
    recipe.target.rung.stage_weight_bytes = kib * 1024;
    const Plan plan = compile(recipe);
    if (PlanData::of(plan).config.wide || stage_shapes(plan) == stored) return kib * 1024;
  }
  return untuned;
}

struct StoredTable {
  Json description;
  Recipe recipe;

  explicit StoredTable(const PlanRecord& record) : description(record.description()) {
    recipe.source = record.sections[PlanRecord::kSource];
    description.at("dims").get_to(recipe.dims);
    for (const Json& code : description.value("custom", Json::array()))
      recipe.custom.push_back(
          {code.at("name"), code.at("signature"), code.at("file"), code.at("text")});
    const Json& config = description.at("config");
    recipe.target = {find_rung(description.at("cc")), description.at("table").at("workers"),
                     description.at("kernel_cc"), config.value("easing", 0)};
    recipe.target.rung.bytes_in_flight = config.at("bytes_in_flight");
    if (!within(recipe.target.workers, kMaxWorkers))
      fail("the plan is damaged: it has {} workers", recipe.target.workers);
  }

  [[nodiscard]] Recipe tuned() const {
    Recipe result = recipe;
    result.target.rung.stage_weight_bytes =
        find_stage_bytes(recipe, description.at("table").at("variants"));
    return result;
  }

  /// A model's table that only chose the first token has no successor. Its last input was "x".
  [[nodiscard]] bool became(const ModelSlice& slice) const {
    const Json& inputs = description.at("inputs");
    const bool loops = description.at("config").value("loops", 0) != 0;
    return slice.role == (loops ? TableRole::decode : TableRole::mixed) &&
           description.at("batch") == slice.rows && inputs.at(inputs.size() - 1).at("name") != "x";
  }
};

/// A model's first table had its whole graph, with a sampler as the last layer.
std::string without_sampler(const Recipe& recipe) {
  Json graph = parse_json(recipe.source);
  for (const char* name : {port::kTemperature, port::kTopK, port::kTopP, port::kSeed})
    graph.at("inputs").erase(name);
  graph.at("layers").erase(graph["layers"].size() - 1);
  graph["outputs"] = Json::array({port::kLogits});
  return to_text(graph);
}

/// From version 2 on, a plan has the same tables as today's, and all that tuning chose.
Plan compile_again(const PlanRecord& record) {
  StoredTable table(record);
  table.description.at("stage_weight_bytes").get_to(table.recipe.target.rung.stage_weight_bytes);
  return compile(table.recipe);
}

Plan upgrade(const PlanRecords& plan) {
  if (plan.version > 1) return assemble_plan(plan.records, compile_again);
  const std::vector<StoredTable> tables(plan.records.begin(), plan.records.end());
  const StoredTable& first = tables.front();
  if (tables.size() == 1) return compile(first.tuned());
  const auto target_of = [&](const ModelSlice& slice) {
    for (const StoredTable& table : tables) {
      if (table.became(slice)) return table.tuned().target;
    }
    const Target& any = first.recipe.target;
    return Target{find_rung(any.rung.cc), any.workers, any.kernel_cc};
  };
  return compile({without_sampler(first.recipe),
                  upgrade_settings(first.description.at("settings").get<std::string>(),
                                   first.description.at("name").get<std::string>())},
                 target_of);
}

[[maybe_unused]] const bool kUpgradesPlans = (set_plan_upgrader(upgrade), true);

}  // namespace
}  // namespace mpk
