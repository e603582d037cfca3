#include "compiler/graph/dot.h"
#include "runtime/io/json.h"
#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {
namespace {

std::string refusal(const std::string& text) {
  return error_of([&] { read_graph(text, {}); });
}

/// The refusal of a shipped graph in which the value at a JSON pointer is replaced.
std::string refusal(const std::string& name, const std::string& pointer, const std::string& value) {
  Json graph = Json::parse(contents(shipped(name)));
  graph[Json::json_pointer(pointer)] = Json::parse(value);
  return refusal(graph.dump());
}

}  // namespace

TEST_CASE("repeats expand, and a name means its latest value") {
  const Graph graph = read_graph(contents(shipped("mlp_stack")), {{"layers", 2}, {"batch", 3}});
  REQUIRE(graph.layers.size() == 12);
  CHECK(graph.batch() == 3);
  CHECK(graph.weights.size() == 8);
  CHECK(graph.layers[0]["input"] == graph.inputs[0]);
  CHECK(graph.layers[6]["input"] == graph.layers[5].output);
  CHECK(graph.values[graph.layers[7]["weight"]].name == "gate.1");
  CHECK(graph.outputs == std::vector{graph.layers[11].output});
}

TEST_CASE("an optional field is absent only while its name means nothing") {
  const Graph graph = read_graph(R"({"version": 1,
    "inputs": {"x": {"shape": [4, 8]}, "r": {"shape": [4, 8], "if": false}},
    "weights": {"w": {"shape": [8, 8]}, "b.0": {"shape": [8]}, "b.1": {"shape": [8], "if": false}},
    "layers": [{"repeat": 2, "layers": [
      {"op": "linear", "input": "x", "weight": "w", "bias": "b.{i}", "residual": "r", "output": "r"}]}],
    "outputs": ["r"]})",
                                 {});
  CHECK(graph.values.at(graph.layers[0]["bias"]).name == "b.0");
  CHECK(graph.layers[0]["residual"] == kNoValue);
  CHECK(graph.layers[1]["bias"] == kNoValue);
  CHECK(graph.layers[1]["residual"] == graph.layers[0].output);
}

TEST_CASE("scales are found though an input of their name is left out") {
  check_has(refusal(R"({"version": 1, "inputs": {"s": {"shape": [1], "if": false}},
    "weights": {"w": {"shape": [8, 32], "dtype": "fp8_e4m3", "scales": "s"}, "s": {"shape": [5, 7]}}})"),
            R"(scales "s" are [5, 7])");
}

TEST_CASE("a size that only equals the batch is not the batch") {
  const int batch = GENERATE(4, 5);
  const Graph graph = read_graph(R"({"version": 1, "dims": {"batch": 1},
    "inputs": {"x": {"shape": ["batch", 4, 64]}, "w": {"shape": [4, 8, 64]}},
    "layers": [{"op": "scale", "input": "w", "factor": 2, "output": "w2"},
               {"op": "batched_linear", "input": "x", "weight": "w2", "output": "y"}],
    "outputs": ["w2", "y"]})",
                                 {{"batch", batch}});
  CHECK(rows_per_item(graph.values[graph.outputs[0]]) == 0);
  CHECK(rows_per_item(graph.values[graph.outputs[1]]) == 4);
}

TEST_CASE("scales that a run may cut short are refused") {
  check_has(refusal(R"({"version": 1, "dims": {"batch": 2},
    "inputs": {"x": {"shape": [256, 256]}, "s": {"shape": ["batch", 2]}},
    "layers": [{"op": "scale", "input": "s", "factor": 2, "output": "t"},
               {"op": "quantize", "input": "x", "dtype": "fp8_e4m3", "given_scales": "t", "output": "q"}],
    "outputs": ["q"]})"),
            R"(it reads all of "t")");
}

TEST_CASE("a graph reads the same with a byte-order mark, CRLF and whole floats") {
  std::string text = contents(shipped("mlp"));
  const std::string expected = to_dot(read_graph(text, {}));
  text.replace(text.find("4096"), 4, "4096.0").replace(text.find("silu_mul"), 8, "silu-mul");
  CHECK(to_dot(read_graph("\xef\xbb\xbf\r\n" + text + "\r\n", {})) == expected);
}

TEST_CASE("bad graphs are refused with the cause") {
  const std::vector<std::array<std::string, 3>> cases{
      {"/version", "2", "format version 2"},
      {"/layres", "[]", R"(unknown key "layres"; did you mean "layers"?)"},
      {"/layers/0/op", R"("linaer")", R"(layers[0]: unknown op "linaer"; did you mean "linear"?)"},
      {"/layers/0/wieght", R"("w")", R"(did you mean "weight"?)"},
      {"/layers/0/input", R"("act")", R"(layers[0] (linear -> "gate"): unknown tensor "act")"},
      {"/layers/0/input", "3", R"("input" must be a name)"},
      {"/layers/0/weight", R"("residual")", R"(must be one of the graph's "weights")"},
      {"/layers/0/bias", R"("w_up")", "must be [2048]"},
      {"/layers/0/output", R"("g{i}")", "outside a repeat"},
      {"/layers/0", "[]", "layers[0] must be an object"},
      {"/layers/2/input", R"("x")", R"(either "gate" and "up")"},
      {"/layers/4/residual", R"("act")", R"(residual "act" is [8, 2048], but must be [8, 4096])"},
      {"/layers", "[]", "at least one entry"},
      {"/weights/w_down/shape/1", "2084",
       R"(weight "w_down" is [4096, 2084], but input "act" has 2048 columns)"},
      {"/weights/w_up/dtype", R"("f16")", R"(is f16, but input "x" is bf16)"},
      {"/weights/w_up/dtype", R"("int8")", "unknown dtype"},
      {"/weights/w_up/std", "0", "positive number"},
      {"/inputs/x/scales", R"("w_up")", R"("w_up" is not also a graph input)"},
      {"/weights/x", R"({"shape": [1]})", "same name"},
      {"/dims/batch", "0", R"(dim "batch" must be a positive integer, but it is 0)"},
      {"/dims/batch", "-1", "positive integer"},
      {"/dims/batch", "1.5", "positive integer"},
      {"/dims/batch", "18446744073709551617", "at most 8388608"},
      {"/inputs/x/shape", "[8388608, 8388608, 8388608, 8388608]", "too large"},
      {"/inputs/x/shape/0", R"("bach")", R"(did you mean "batch"?)"},
      {"/outputs/1", R"("y")", "listed twice"},
      {"/outputs/0", R"("z")", R"(outputs: unknown tensor "z")"}};
  for (const auto& [pointer, value, message] : cases)
    check_has(refusal("mlp", pointer, value), message);
  check_has(refusal("{\n\"version\": 1,}"), "line 2");
  check_has(refusal(""), "not valid JSON");
  check_has(refusal("[]"), "must be an object");
  check_has(refusal("{}"), R"("version" is missing)");
  check_has(refusal(R"({"name": "a", "name": "b"})"), "appears twice");
  check_has(error_of([] { read_graph(contents(shipped("mlp")), {{"hiden", 1}}); }), R"("hidden"?)");
}

TEST_CASE("bad declarations of ops are refused with the cause") {
  const std::vector<std::array<std::string, 3>> cases{
      {"/ops/a;b", "{}", R"(op "a;b": its name must be a C identifier)"},
      {"/ops/token_shift/inputs/1", R"("dtype")", R"(have the key "dtype" already)"},
      {"/ops/token_shift/outputs/0/name", R"("y")", R"(must be named "output")"},
      {"/ops/token_shift/outputs/0/shape", R"("inptu")", R"(did you mean "input"?)"},
      {"/ops/token_shift/numbers", "[1, 2, 3, 4, 5, 6, 7, 8, 9]", "8 numbers"},
      {"/ops/token_shift/reference", R"({"output": "input"})", R"("previous" is missing)"},
      {"/ops/token_shift/reference/output", R"json("sum(input)")json", "but must be [8, 3000]"},
      {"/layers/1/op", R"("token_shfit")", R"(did you mean "token_shift"?)"},
      {"/layers/1/previous", R"("x")", R"(must be part of the graph's "state")"}};
  for (const auto& [pointer, value, message] : cases)
    check_has(refusal("../tools/examples/custom_op/graph", pointer, value), message);
}

TEST_CASE("limits of size and nesting hold") {
  check_has(refusal(std::string(64, '[') + std::string(64, ']')), "must be an object");
  check_has(refusal(std::string(65, '[')), "limit of 64 levels");
  check_has(refusal(std::string((64 << 20) + 1, ' ')), "limit of 64 MiB");
  check_has(refusal("mlp_stack", "/dims/layers", "16667"), "limit of 100000 layers");
  check_has(refusal("mlp_stack", "/layers/0/layers",
                    R"([{"repeat": 8000000, "layers": [{"repeat": 8000000, "layers": [{}]}]}])"),
            "limit of 100000 layers");
}

TEST_CASE("names stay text in DOT and in messages") {
  Json graph = Json::parse(contents(shipped("mlp")));
  graph["name"] = "a\"]; b\\N\n&lt;";
  check_has(to_dot(read_graph(graph.dump(), {})), R"(label="a\"]; b\\N &amp;lt;";)");
  check_has(refusal("mlp", "/outputs/0", R"("\u001b[2J")"), R"("\x1b[2J")");
}

}  // namespace mpk::test
