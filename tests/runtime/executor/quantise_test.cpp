// Quantising a matrix as it loads, on each device.
#include "tests/support/quantise.h"

#include <cmath>

#include "runtime/executor/load_weights.h"
#include "runtime/executor/quantiser.h"
#include "runtime/plan/model.h"
#include "tasks/formats/numbers.h"
#include "tests/support/catch.h"
#include "tests/support/device.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

struct QuantiseMode {
  DType codes, scales;
  int group;  ///< 0 for a whole row.

  [[nodiscard]] QuantisedForm form(const Shape& shape) const {
    QuantisedForm result{{"w", codes, shape}, {"s", scales, shape}, std::nullopt};
    result.scales.shape.back() = group == 0 ? 1 : ceil_div(shape.back(), group);
    if (scales == DType::fp8_e4m3)
      result.tensor_scale = TensorInfo{"t", DType::f32, {shape.size() == 3 ? shape[0] : 1}};
    return result;
  }
};

/// Those of `--quantize`, and others that a plan for a quantised checkpoint may have.
constexpr std::array<QuantiseMode, 8> kQuantiseModes{{{DType::fp8_e4m3, DType::f32, 0},
                                                      {DType::fp6_e2m3, DType::fp8_e4m3, 32},
                                                      {DType::fp4_e2m1, DType::fp8_e4m3, 16},
                                                      {DType::fp4_e2m1, DType::ue8m0, 32},
                                                      {DType::int4, DType::bf16, 64},
                                                      {DType::int4, DType::f16, 64},
                                                      {DType::fp8_e5m2, DType::bf16, 128},
                                                      {DType::fp8_e4m3, DType::f16, 0}}};

CompileOptions quantising(const std::string& mode, CompileOptions options) {
  options.quantize = mode;
  options.dims = {{"batch", 1}, {"context", 64}};
  return options;
}

/// The second layer has experts.
Model model_with_experts() {
  return Model({{"architectures", {"Qwen3MoeForCausalLM"}},
                {"hidden_size", 256},
                {"vocab_size", 64},
                {"num_attention_heads", 2},
                {"num_key_value_heads", 1},
                {"num_experts", 3},
                {"num_experts_per_tok", 2},
                {"moe_intermediate_size", 40},
                {"mlp_only_layers", {0}}});
}

Session session_for(const Model& model, const std::string& mode) {
  return {compile_model(model.folder(), quantising(mode, device_options())), on_device()};
}

std::string host_copy(const char* data, size_t bytes) {
  std::string copy(bytes, 0);
  copy_bytes(on_device().device, copy.data(), data, bytes);
  return copy;
}

/// The bytes of the codes and of each tensor of scales.
std::vector<std::string> quantised_bytes(Session& session, const HostTensor& matrix,
                                         const QuantisedForm& form, i64 staged_rows) {
  Quantiser quantiser(session.device(), session.backend(), nullptr,
                      staged_rows * row_bytes(matrix.info));
  std::vector<std::string> bytes(1);
  const auto take = [&](const RowRange& rows) {
    REQUIRE(rows.count <= staged_rows);
    REQUIRE(rows.first * row_bytes(form.codes) == std::ssize(bytes[0]));
    bytes[0] += host_copy(rows.data, rows.count * row_bytes(form.codes));
  };
  for (const HostTensor& scales : quantiser.quantise(matrix, form, take))
    bytes.emplace_back(scales.bytes());
  return bytes;
}

/// Each matrix of the stack has its own range: that of real weights, the type's subnormals, its
/// largest values, and zeros. Some rows have so few bits that their values fall on ties.
HostTensor awkward_stack(DType type, i64 rows, i64 columns) {
  const std::array tops = type == DType::f16 ? std::array{0.25, 0x1p-13, 65504.0, 0.0}
                                             : std::array{0.25, 0x1p-122, 0x1.fep127, 0.0};
  return tensor_of({"w", type, {std::ssize(tops), rows, columns}}, [&](i64 i) {
    const i64 row = i / columns;
    const u64 bits = random_bits(1, i);
    const double unit = row % 3 == 0 ? (static_cast<double>(bits % 49) - 24) / 32
                                     : static_cast<double>(bits >> 11) * 0x1p-52 - 1;
    return std::ldexp(unit * tops[row / rows], -static_cast<int>(random_bits(2, i / 48) % 3 * 7));
  });
}

}  // namespace

TEST_CASE("the device quantises to the same bits as the host", "[quantise]") {
  Session session = session_for(model_with_experts(), "nvfp4");
  for (const DType type : {DType::bf16, DType::f16, DType::f32}) {
    for (const i64 columns : {7, 301}) {
      const HostTensor matrix = awkward_stack(type, 23, columns);
      for (const QuantiseMode& mode : kQuantiseModes) {
        const QuantisedForm form = mode.form(matrix.info.shape);
        const std::vector<HostTensor> expected = reference_quantise(matrix, form);
        for (const i64 staged_rows : {5, 1000}) {
          const std::vector<std::string> bytes =
              quantised_bytes(session, matrix, form, staged_rows);
          REQUIRE(bytes.size() == expected.size());
          for (size_t i = 0; i < bytes.size(); ++i) {
            CAPTURE(type_and_shape(matrix.info), type_and_shape(form.codes),
                    type_and_shape(form.scales), staged_rows, expected[i].info.name);
            CHECK((bytes[i] == expected[i].bytes()));
          }
        }
      }
    }
  }
}

TEST_CASE("a matrix with a NaN or an infinity is not quantised, in any format", "[quantise]") {
  Session session = session_for(model_with_experts(), "nvfp4");
  for (const QuantiseMode& mode : kQuantiseModes) {
    for (const double bad : {NAN, -NAN, INFINITY}) {
      const HostTensor matrix =
          tensor_of({"w", DType::bf16, {4, 64}}, [&](i64 i) { return i == 170 ? bad : 1; });
      for (const i64 staged_rows : {1, 4}) {
        check_has(
            error_of([&] { quantised_bytes(session, matrix, mode.form({4, 64}), staged_rows); }),
            R"(tensor "w" has a NaN or an infinity)");
      }
    }
  }
}

TEST_CASE("a model quantised on the device packs as one quantised beforehand", "[quantise]") {
  const Model model = model_with_experts();
  for (const char* mode : {"fp8", "fp6", "nvfp4", "mxfp4"}) {
    const Plan plan = compile_model(model.folder(), quantising(mode, device_options()));
    Session before(plan, on_device());
    for (const auto& [name, tensor] :
         loaded_weights(model.folder(), quantising(mode, host_options(3))))
      before.bind(Buffer::weight, tensor.info, tensor.data.get());

    // The smaller size cuts matrices, and stacks, at rows that are no multiple of 8.
    for (const std::optional<i64> staging_bytes : {std::optional<i64>(), {27 * 512}}) {
      Session session(plan, on_device());
      load_weights(
          session,
          checkpoint_weights(model.folder(), {}, mpk::Model::of(plan).settings, plan.weights()),
          nullptr, [](double /*done*/) {}, staging_bytes);
      session.store().weights().check_all_bound();
      for (const Packing& packing : session.plan().table.packings) {
        const Buffer& buffer = session.plan().table.buffers[packing.buffer];
        if (buffer.kind != Buffer::weight) continue;
        const auto bytes_in = [&](const Session& own) {
          return host_copy(own.locate(packing.buffer).row(0), buffer.rows * buffer.pitch);
        };
        CAPTURE(mode, staging_bytes.has_value(), session.plan().source_of(packing).name);
        CHECK((bytes_in(session) == bytes_in(before)));
      }
    }
  }
}

}  // namespace mpk::test
