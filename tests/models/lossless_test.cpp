// Models whose matrices are packed in 12 bits.
#include <cmath>
#include <set>

#include "compiler/check/reference.h"
#include "compiler/model/import.h"
#include "runtime/plan/model.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

const Json kPackableSizes{{"hidden_size", 192}, {"intermediate_size", 256}};

CompileOptions packing(int workers, bool lossless = true) {
  CompileOptions options = host_options(workers);
  options.lossless = lossless;
  return options;
}

/// The bytes of all weights, and the names of the matrices that are not packed.
std::pair<double, std::set<std::string>> plain_matrices(const Model& model,
                                                        const CompileOptions& options) {
  const Plan plan = compile_model(model.folder(), options);
  const PlanData& data = PlanData::of(plan);
  std::set<std::string> names;
  for (const Packing& packing : data.table.packings) {
    if (packing.layout == Packing::matrix && !packing.format().is_lossless() &&
        data.table.buffers[packing.buffer].kind == Buffer::weight)
      names.insert(data.source_of(packing).name);
  }
  return {data.table.bytes_of(Buffer::weight), names};
}

}  // namespace

TEST_CASE("a model packs into three quarters of its bytes, and gives the same logits",
          "[lossless]") {
  const Model model(kPackableSizes);
  // One worker splits no sum, so the host adds both in the same order.
  const CompileOptions plain = packing(1, false);
  const auto [bytes, unpacked] = plain_matrices(model, packing(1));
  CHECK(unpacked.empty());
  CHECK(16 * bytes / plain_matrices(model, plain).first < 12.2);
  const Reply reply = short_reply(model.folder(), packing(1));
  CHECK(reply == short_reply(model.folder(), plain));
  CHECK(model.error_of_reply(reply) < 0.02);
}

TEST_CASE("by default only a model that is too small to gain stays plain", "[lossless]") {
  const auto is_packed = [](const std::filesystem::path& folder) {
    return import_model(folder, {}).graph.find("lossless") != std::string::npos;
  };
  CHECK(is_packed(MPK_SOURCE_DIR "/graphs/models/Qwen3-0.6B"));
  CHECK(!is_packed(Model(kPackableSizes).folder()));
}

TEST_CASE("a matrix that packs badly stays plain", "[lossless]") {
  Model model(kPackableSizes);
  const std::string name = "model.layers.1.self_attn.o_proj.weight";
  HostTensor& matrix = model.tensor(name);
  const Doubles values = to_doubles(matrix);
  matrix =
      tensor_of(matrix.info, [&](i64 i) { return std::ldexp(values[i], i % 3 == 0 ? -40 : 0); });
  model.save();
  CHECK(plain_matrices(model, packing(3)).second == std::set{name});
  CHECK(model.error_of_reply(short_reply(model.folder(), packing(3))) < 0.02);
}

TEST_CASE("experts that pack badly stay plain", "[lossless]") {
  Json config = kPackableSizes;
  config.update({{"architectures", {"Qwen3MoeForCausalLM"}},
                 {"num_experts", 4},
                 {"num_experts_per_tok", 2},
                 {"moe_intermediate_size", 128}});
  Model model(config);
  for (HostTensor& matrix : model.tensors) {
    const std::string& name = matrix.info.name;
    if (!name.starts_with("model.layers.1.") || name.find("down_proj") == std::string::npos)
      continue;
    const Doubles values = to_doubles(matrix);
    matrix = tensor_of(matrix.info,
                       [&](i64 i) { return std::ldexp(values[i], i % 128 == 5 ? -40 : 0); });
  }
  model.save();
  const std::set<std::string> names = plain_matrices(model, packing(3)).second;
  REQUIRE(names.size() == 1);
  check_has(*names.begin(), "down_proj");
}

TEST_CASE("a graph does not take a model's choice of packing", "[lossless]") {
  check_has(error_of([] { compile_file(shipped("mlp"), packing(3)); }), "only a checkpoint takes");
}

}  // namespace mpk::test
