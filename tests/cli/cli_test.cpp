#include "compiler/check/reference.h"
#include "compiler/check/test_mode.h"
#include "runtime/io/json.h"
#include "runtime/io/safetensors.h"
#include "tests/support/catch.h"
#include "tests/support/checks.h"
#include "tests/support/model.h"

namespace mpk::test {
namespace {

using Arguments = std::vector<std::string>;

Outcome compile(Arguments arguments) {
  arguments.insert(arguments.begin(), MPK_BIN_DIR "/mpk-compile");
  return run_program(arguments);
}

Outcome run(Arguments arguments) {
  arguments.insert(arguments.begin(), {MPK_BIN_DIR "/mpk-run", "--device", "cpu"});
  return run_program(arguments);
}

void check_outcome(const Outcome& outcome, int status, const std::string& text) {
  check_has(outcome.output, text);
  CHECK(outcome.status == status);
}

}  // namespace

TEST_CASE("the diamond and MLP graphs pass on the host executor") {
  for (const char* name : {"diamond", "mlp", "mlp_gate_up", "mlp_silu"}) {
    const Outcome outcome = run({shipped(name), "--test"});
    check_outcome(outcome, 0, "PASSED");
    check_has(outcome.output, "host executor");
  }
}

TEST_CASE("mpk-compile reports, and writes its files") {
  const TempDir dir;
  const Outcome outcome =
      compile({"--dim", "batch=2", shipped("mlp"), "--cc", "120", "--sms", "170", "--json", "-o",
               dir / "p", "--dot", dir / "d", "--table", dir / "t"});
  REQUIRE(outcome.status == 0);
  const Json summary = Json::parse(outcome.output);
  CHECK(summary["cc"] == 120);
  CHECK(summary["sms"] == 170);
  CHECK(summary["task_set"] == "ampere");
  CHECK(summary["shared_memory_bytes"] <= 101'376);
  const Json table = Json::parse(contents(dir / "t"))["table"];
  CHECK(summary["tasks"] == table["tasks"].size());
  CHECK(summary["events"] == table["events"].size());
  check_has(contents(dir / "d"), "digraph");
  CHECK(Plan::load(dir / "p").batch() == 2);
  check_outcome(compile({shipped("mlp"), "--cc", "90"}), 0, "hopper tasks");

  const Json result = Json::parse(run({dir / "p", "--test", "--bench", "--json"}).output);
  CHECK(result["passed"] == true);
  CHECK(result["median_us"] > 0);
  CHECK(result["bytes"] > 50'000'000);
  check_outcome(run({dir / "p", "--dim", "batch=1"}), 2, "is a plan");
  check_outcome(run({dir.put("cut", contents(dir / "p").substr(0, 999))}), 2, "truncated");
}

TEST_CASE("a trace has every task, under its layer's own name") {
  const TempDir dir;
  Json graph = Json::parse(contents(shipped("diamond")));
  graph["layers"].back()["output"] = graph["outputs"].back() = R"(D"}, {\)";
  const std::string path = dir.put("g.json", graph.dump());
  const Outcome outcome =
      run({path, "--cc", "90", "--sms", "7", "--dim", "hidden=256", "--trace", dir / "t"});
  check_outcome(outcome, 0, "the critical path");
  check_trace(contents(dir / "t"), compile_file(path, host_options(7, {{"hidden", 256}})));
}

TEST_CASE("tensors come from a file, and go to one") {
  const TempDir dir;
  const std::string graph = dir.put("g.json", R"({"version": 1,
    "inputs": {"x": {"shape": [2, 8], "dtype": "f16", "std": 60000}}, "weights": {"w": {"shape": [8]}},
    "layers": [{"op": "residual", "input": "x", "residual": "x", "output": "y"}],
    "outputs": ["y", "x"]})");
  const HostTensor x = random_data(5)({{"x", DType::f16, {2, 8}}});
  const HostTensor w = random_data(5)({{"w", DType::bf16, {8}}});
  const auto run_on = [&](const std::vector<HostTensor>& tensors) {
    save_safetensors(dir / "in", tensors);
    return run({graph, "--tensors", dir / "in", "--save", dir / "out", "--test"});
  };
  check_outcome(run_on({x, w}), 0, "PASSED");
  CHECK((Safetensors(dir / "out").tensor("x") == x));
  check_outcome(run_on({x}), 2, R"(tensor "w" is missing)");
  check_outcome(run_on({x, random_data(5)({{"w", DType::bf16, {9}}})}), 2, "expects bf16 [8]");
  check_outcome(run({graph, "--tensors", dir / "in", "--save", dir / "in"}), 2,
                "not be overwritten");
  // The graph's own random values overflow f16.
  check_outcome(run({graph, "--test"}), 1, "first tensor to diverge: \"y\"");
}

TEST_CASE("mpk-generate generates, saves logits and times") {
  const Model model;
  const TempDir dir;
  const auto generate = [&](Arguments arguments) {
    arguments.insert(arguments.begin(),
                     {MPK_BIN_DIR "/mpk-generate", model.folder(), "--device", "cpu"});
    return run_program(arguments);
  };
  const auto result = [&](Arguments arguments) {
    arguments.emplace_back("--json");
    const std::string output = generate(arguments).output;
    return Json::parse(output.substr(output.find('{')));
  };
  const Json tokens =
      result({"--tokens", "4, 5,6", "--max-new", "3", "--save-logits", dir / "l"})["tokens"];
  const Doubles expected = model.reference({4, 5, 6, tokens[0], tokens[1]});
  const HostTensor logits = Safetensors(dir / "l").tensor("logits");
  REQUIRE(logits.info.shape == Shape{3, Model::kVocabulary});
  CHECK(compare(to_doubles(logits), std::span(expected).last(logits.info.elements()),
                Model::kVocabulary)
            .passed());
  check_outcome(generate({"--tokens", "4,5,6"}), 0,
                tokens.dump().substr(1, tokens.dump().size() - 2));
  CHECK(result({"--tokens", "4,5,6", "--max-new", "3", "--temperature", "2"})["tokens"] != tokens);

  REQUIRE(compile({model.folder(), "--dim", "context=64", "-o", model.dir / "p"}).status == 0);
  for (int again = 0; again < 2; ++again) {
    CHECK(result({"--plan", model.dir / "p", "--tokens", "4", "--save-logits",
                  model.dir / "l"})["tokens"]
              .size() == 32);
  }

  for (const char* count : {"1", "2"}) {
    REQUIRE(generate({"--tokens", "4,5", "--max-new", count, "--trace", dir / "t"}).status == 0);
    CHECK(Json::parse(contents(dir / "t"))["traceEvents"].back()["ts"] > 0);
  }

  const Json timing = result({"--random-weights", "--bench", "--batch", "2", "--context", "9"});
  CHECK(timing["median_us"] > 0);
  CHECK(timing["bytes"] > 500'000);

  check_outcome(generate({}), 2, "--tokens");
  check_outcome(generate({"--tokens", "1,x"}), 2, R"("x" is not an integer)");
  check_outcome(generate({"--tokens", "1003"}), 2, "out of range");
  check_outcome(generate({"--tokens", "1", "--top-p", "2"}), 2, "top_p");
  check_outcome(generate({"--bench", "--context", "640"}), 2, "context limit");
  check_outcome(generate({"--plan", model.dir / "p", "--bench", "--batch", "0"}), 2, "from 1 to");
  check_outcome(generate({"--tokens", "1", "--save-logits", model.dir / "a.safetensors"}), 2,
                "not be overwritten");
}

TEST_CASE("mpk-generate takes LongRoPE's long factors for a prompt that needs them") {
  const Model model(Json::parse(R"({"model_type": "phi3", "original_max_position_embeddings": 4,
    "head_dim": 4, "rope_scaling": {"type": "longrope", "short_factor": [1, 1], "long_factor": [7, 9]}})"));
  const auto first_logits = [&](Arguments arguments) {
    arguments.insert(arguments.end(), {"--device", "cpu", "--sms", "2", "--max-new", "3",
                                       "--save-logits", model.dir / "l", model.folder()});
    arguments.insert(arguments.begin(), MPK_BIN_DIR "/mpk-generate");
    REQUIRE(run_program(arguments).status == 0);
    Doubles logits = to_doubles(Safetensors(model.dir / "l").tensor("logits"));
    logits.resize(Model::kVocabulary);
    return logits;
  };
  for (const auto& [tokens, context] :
       {std::pair{"5,6,7,8", "context=4"}, {"5,6,7,8,9", "context=8"}})
    CHECK(first_logits({"--tokens", tokens}) ==
          first_logits({"--tokens", tokens, "--dim", context}));
}

TEST_CASE("bad usage and bad input give status 2") {
  const TempDir dir;
  const std::string mlp = shipped("mlp");
  check_outcome(compile({}), 2, "required");
  check_outcome(compile({mlp, "--bogus"}), 2, "--bogus");
  check_outcome(compile({mlp, "--cc", "130"}), 2, "80, 86, 87, 89, 90, 100, 103, 110, 120, 121");
  check_outcome(compile({mlp, "--sms", "0"}), 2, "from 1 to");
  check_outcome(compile({mlp, "--dim", "batch"}), 2, "NAME=N");
  check_outcome(compile({mlp, "--dim", "batch=-3"}), 2, "positive integer");
  check_outcome(compile({mlp, "--dim", "batch=99999999999999999999"}), 2, "too large");
  check_outcome(compile({mlp, "-o", dir / "no/p"}), 2, "cannot write");
  check_outcome(compile({mlp, "-o", ""}), 2, "empty");
  check_outcome(compile({mlp, "-o", dir / "p", "--dot", dir / "./p"}), 2, "another output");
  const std::string example = MPK_SOURCE_DIR "/tools/examples/custom_op/";
  const std::string source = dir.put("token_shift.cuh", contents(example + "token_shift.cuh"));
  check_outcome(run({dir.put("g.json", contents(example + "graph.json")), "--save", source}), 2,
                "not be overwritten");
  check_outcome(compile({dir / "absent.json"}), 2, "No such file");
  check_outcome(compile({dir / "."}), 2, "config.json: No such file");
  check_outcome(compile({dir.put("bad.json", "{")}), 2, "bad.json: not valid JSON");
  check_outcome(compile({"/dev/zero"}), 2, "limit of 64 MiB");
  check_outcome(run({mlp, "--dim", "hidden=4000000", "--dim", "inter=4000000"}), 2,
                "the model needs");
}

}  // namespace mpk::test
