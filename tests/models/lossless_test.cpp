// Models whose matrices are packed in 12 bits.
#include <cmath>
#include <set>

#include "compiler/check/reference.h"
#include "runtime/plan/model.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

const Json kPackableSizes{{"hidden_size", 192}, {"intermediate_size", 256}};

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
  CompileOptions plain = host_options(1);
  plain.lossless = false;
  const auto [bytes, unpacked] = plain_matrices(model, host_options(1));
  CHECK(unpacked.empty());
  CHECK(16 * bytes / plain_matrices(model, plain).first < 12.2);
  const Reply reply = short_reply(model.folder(), host_options(1));
  CHECK(reply == short_reply(model.folder(), plain));
  CHECK(model.error_of_reply(reply) < 0.02);
}

TEST_CASE("a matrix that packs badly stays plain", "[lossless]") {
  Model model(kPackableSizes);
  const std::string name = "model.layers.1.self_attn.o_proj.weight";
  HostTensor& matrix = model.tensor(name);
  const Doubles values = to_doubles(matrix);
  matrix =
      tensor_of(matrix.info, [&](i64 i) { return std::ldexp(values[i], i % 3 == 0 ? -40 : 0); });
  model.save();
  CHECK(plain_matrices(model, host_options(3)).second == std::set{name});
  CHECK(model.error_of_reply(short_reply(model.folder())) < 0.02);
}

}  // namespace mpk::test
