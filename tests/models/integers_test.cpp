// Checkpoints of 4-bit integers. compare.py has those that the formats' own libraries wrote.
#include "compiler/check/reference.h"
#include "compiler/check/test_mode.h"
#include "tasks/formats/numbers.h"
#include "tests/support/catch.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

const std::string kDown = "model.layers.1.mlp.down_proj.";
constexpr i64 kDownRows = 96, kDownColumns = 200, kDownGroups = 7;

/// I32s of eight numbers each.
template <class Number>
HostTensor words_of(const char* part, i64 rows, i64 columns, Number number) {
  const TensorInfo info{kDown + part, DType::i32, {rows, columns}};
  const std::shared_ptr<char[]> data = std::make_shared<char[]>(info.bytes());
  for (i64 i = 0; i < rows * columns * 8; ++i)
    set_code(DType::int4, data.get(), i, number(i / 8 / columns, i / 8 % columns, i % 8));
  return {info, data};
}

/// Gives one matrix values that groups of 32 hold exactly, and stores it as GPTQ does.
struct GptqModel : Model {
  static u32 code(i64 row, i64 column) { return random_bits(1, row * kDownColumns + column) % 16; }
  static u32 zero(i64 row, i64 group) { return random_bits(2, row * kDownGroups + group) % 16; }
  static double scale(i64 row, i64 group) {
    return static_cast<double>((row + group) % 5 + 1) / 256;
  }
  static i64 group_of(i64 column) { return column * 7 % kDownColumns / 32; }

  GptqModel() {
    HostTensor& plain = tensor(kDown + "weight");
    plain = tensor_of(plain.info, [](i64 i) {
      const i64 row = i / kDownColumns;
      const i64 group = group_of(i % kDownColumns);
      return (code(row, i % kDownColumns) - 1.0 * zero(row, group)) * scale(row, group);
    });
    save();
  }

  void pack() {
    tensor(kDown + "weight") = words_of("qweight", kDownColumns / 8, kDownRows,
                                        [](i64 k, i64 row, i64 i) { return code(row, 8 * k + i); });
    tensors.push_back(words_of("qzeros", kDownGroups, kDownRows / 8,
                               [](i64 group, i64 n, i64 i) { return zero(8 * n + i, group); }));
    tensors.push_back(tensor_of({kDown + "scales", DType::f16, {kDownGroups, kDownRows}},
                                [](i64 i) { return scale(i % kDownRows, i / kDownRows); }));
    tensors.push_back(tensor_of({kDown + "g_idx", DType::i32, {kDownColumns}}, group_of));
    tensors.push_back(tensor_of({kDown + "bias", DType::f16, {kDownRows}}, [](i64) { return 0; }));
    config["quantization_config"] = {{"quant_method", "gptq"}, {"checkpoint_format", "gptq_v2"}};
    save();
  }
};

}  // namespace

TEST_CASE("a GPTQ matrix with reordered activations gives the logits of its plain twin") {
  GptqModel model;
  const Reply plain = short_reply(model.folder());
  model.pack();
  const auto error = [&] {
    return compare(short_reply(model.folder()).logits, plain.logits, 1).relative_l2();
  };
  CHECK(error() < 0.01);
  model.config["quantization_config"].erase("checkpoint_format");
  model.save();
  CHECK(error() > 0.05);
}

TEST_CASE("a quantization_config may lie in the text_config") {
  GptqModel model;
  model.pack();
  const Reply expected = short_reply(model.folder());
  Json& scheme = model.config["text_config"]["quantization_config"];
  scheme.swap(model.config["quantization_config"]);
  model.save();
  CHECK((short_reply(model.folder()) == expected));
  scheme["rotation"] = "hadamard";
  model.save();
  check_has(error_of([&] { short_reply(model.folder()); }), "rotation");
}

TEST_CASE("a faulty matrix of integers is refused by name") {
  const auto refused = [](const std::function<void(GptqModel&)>& spoil, const char* message) {
    GptqModel model;
    model.pack();
    spoil(model);
    model.save();
    check_has(error_of([&] { short_reply(model.folder()); }), message);
  };
  const auto with = [](const TensorInfo& info, double value) {
    return [=](GptqModel& model) {
      model.tensor(info.name) = tensor_of(info, [&](i64) { return value; });
    };
  };
  refused(with({kDown + "g_idx", DType::i32, {kDownColumns}}, 3), "does not make groups of 32");
  refused(with({kDown + "g_idx", DType::i32, {100}}, 0), "its matrix has 200 columns");
  refused(with({kDown + "qzeros", DType::i32, {kDownGroups, 24}}, 0),
          "no other width is supported");
  refused(with({kDown + "qweight", DType::i32, {25}}, 0), "must have rank 2");
  refused(with({kDown + "bias", DType::f16, {kDownRows}}, 1), "is unexpected");
  refused([](GptqModel& model) { model.config.erase("quantization_config"); }, "quant_method");
}

}  // namespace mpk::test
