#include "runtime/checkpoint/stop_tokens.h"

#include <map>

#include "tests/support/catch.h"
#include "tests/support/graphs.h"

namespace mpk::test {
namespace {

/// Of a folder that has these files, and a config whose EOS id is 1.
std::vector<int> stop_tokens_with(const std::map<std::string, std::string>& files) {
  const TempDir dir;
  std::ignore = dir.put("config.json", R"({"eos_token_id": 1})");
  for (const auto& [name, text] : files) std::ignore = dir.put(name, text);
  return read_stop_tokens(dir / "");
}

constexpr const char* kTokenizerJson = R"({
  "added_tokens": [{"id": 7, "content": "<pad>"}, {"content": "<end>", "id": 8}],
  "post_processor": {"special_tokens": {"</s>": {"id": "</s>", "ids": [99]}}},
  "model": {"vocab": {"id": 3, "</s>": 4}, "merges": [["<", "end>"]]}})";

}  // namespace

TEST_CASE("a multimodal config may name its EOS in its text model's part") {
  CHECK(stop_tokens_with({{"config.json", R"({"text_config": {"eos_token_id": [2, 5]}})"}}) ==
        std::vector{2, 5});
}

TEST_CASE("stop tokens include those that only the tokenizer names") {
  const auto named = [](const char* config) {
    return stop_tokens_with(
        {{"tokenizer_config.json", config}, {"tokenizer.json", kTokenizerJson}});
  };
  CHECK(named(R"({"eos_token": "<end>"})") == std::vector{1, 8});
  CHECK(named(R"({"eos_token": {"content": "</s>"}, "eot_token": "<end>"})") ==
        std::vector{1, 4, 8});
  CHECK(named(R"({"eos_token": null, "pad_token": "<pad>"})") == std::vector{1});
  CHECK(named(R"({"eos_token": "<unlisted>"})") == std::vector{1});
}

TEST_CASE("stop tokens are found in the files of older tokenizers") {
  const std::pair older{"special_tokens_map.json", R"({"eos_token": "<end>"})"};
  CHECK(stop_tokens_with({{"tokenizer_config.json", R"({"eos_token": "</s>"})"},
                          {"added_tokens.json", R"({"</s>": 4, "<end>": 8})"},
                          older}) == std::vector{1, 8});
  const char* config = R"({"eos_token": "</s>",
    "added_tokens_decoder": {"4": {"content": "</s>"}, "8": {"content": "<end>"}}})";
  CHECK(stop_tokens_with({{"tokenizer_config.json", config}, older}) == std::vector{1, 4});
}

TEST_CASE("an added token's key that is not a number is not read as JSON") {
  const char* config = R"({"eos_token": "</s>",
    "added_tokens_decoder": {"[{}, {}]": {"content": "</s>"}}})";
  CHECK(stop_tokens_with({{"tokenizer_config.json", config},
                          {"added_tokens.json", R"({"</s>": 4})"}}) == std::vector{1, 4});
}

TEST_CASE("stop tokens are found in each kind of vocabulary") {
  const std::pair config{"tokenizer_config.json", R"({"eos_token": "<end>"})"};
  CHECK(stop_tokens_with({config, {"vocab.json", R"({"a": 0, "<end>": 6})"}}) == std::vector{1, 6});

  const std::pair tekken{"tekken.json", R"({"vocab": [{"rank": 9, "token_str": "<end>"}],
    "special_tokens": [{"rank": 2, "token_str": "</s>"}, {"rank": 3, "token_str": "<end>"}]})"};
  CHECK(stop_tokens_with({config, tekken}) == std::vector{1, 3});
  CHECK(stop_tokens_with({tekken}) == std::vector{1, 2});

  // Four pieces. The first is long enough for its length to take two bytes.
  const std::string pieces =
      "\n\x81\1\n\x7f" + std::string(127, 'x') + "\n\3\n\1y\n\6\n\4</s>\n\11\n\5<end>\x18\3";
  CHECK(stop_tokens_with({config, {"tokenizer.model", pieces}}) == std::vector{1, 3});
  CHECK(stop_tokens_with({{"tokenizer.model", pieces}}) == std::vector{1, 2});
  for (size_t size = 1; size < pieces.size(); ++size) {
    CHECK(stop_tokens_with({config, {"tokenizer.model", pieces.substr(0, size)}}) ==
          std::vector{1});
  }
}

TEST_CASE("stop tokens from a damaged tokenizer give an error that names the file") {
  for (const std::string& text : {std::string(R"({"added_tokens": [)"), std::string(999, '[')}) {
    check_has(error_of([&] {
                stop_tokens_with({{"tokenizer_config.json", R"({"eos_token": "<end>"})"},
                                  {"tokenizer.json", text}});
              }),
              "tokenizer.json: ");
  }
}

}  // namespace mpk::test
