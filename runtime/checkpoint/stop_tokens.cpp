#include "runtime/checkpoint/stop_tokens.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string>

#include "runtime/checkpoint/folder.h"
#include "runtime/checkpoint/sentencepiece.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"
#include "runtime/io/json.h"
#include "runtime/io/tensor.h"

namespace mpk {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFilesWithEosIds[] = {"config.json", "generation_config.json"};
constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
constexpr const char* kAddedTokensFile = "added_tokens.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kVocabularyFile = "vocab.json";
constexpr const char* kSentencePieceFile = "tokenizer.model";
constexpr const char* kTekkenFile = "tekken.json";

/// The EOS token of a SentencePiece or a Tekken tokenizer whose config names none.
constexpr const char* kDefaultEos = "</s>";
/// Older Tekken files do not list their special tokens.
constexpr int kTekkenEosId = 2;

Json object_or_empty(const fs::path& path) {
  return is_there(path) ? read_json_object(path) : Json::object();
}

bool is_token_id(const Json& id) {
  return id.is_number() && std::abs(id.get<double>()) <= kMaxSize;
}

/// A token is written as its text, or as an object that has the text as "content".
Json token_text(const Json& token) { return token.is_object() ? get(token, "content") : token; }

/// Finds a token's id in tokenizer.json, vocab.json or tekken.json. Such a file has up to tens of
/// megabytes, so this keeps none of it, and stops at the first match.
class TokenFinder final : public Json::json_sax_t {
 public:
  explicit TokenFinder(std::string text) : text_(std::move(text)) {}

  [[nodiscard]] Json id() const { return found_ ? Json(id_) : Json(); }

  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_array() override {
    path_.pop_back();
    return true;
  }
  bool end_object() override {
    found_ = added_token_matches_;
    path_.pop_back();
    return !found_;
  }

  bool key(std::string& key) override {
    path_.back() = key;
    return true;
  }
  bool string(std::string& value) override {
    added_token_matches_ |= value == text_ && (is_at({"added_tokens", "", "content"}) ||
                                               is_at({"special_tokens", "", "token_str"}));
    return true;
  }
  bool number_unsigned(std::uint64_t value) override {
    found_ = is_at({"model", "vocab", text_}) || is_at({text_});
    if (found_ || is_at({"added_tokens", "", "id"}) || is_at({"special_tokens", "", "rank"})) {
      id_ = value;
    }
    return !found_;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail("not valid JSON at byte {}", position);
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(std::int64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }

 private:
  bool enter() {
    if (path_.size() == kMaxJsonDepth) {
      fail("JSON is nested deeper than the limit of {} levels", kMaxJsonDepth);
    }
    path_.emplace_back();
    return true;
  }

  [[nodiscard]] bool is_at(std::initializer_list<std::string_view> keys) const {
    return std::ranges::equal(path_, keys);
  }

  std::string text_;
  std::vector<std::string> path_;  ///< The key at each level. An array's is empty.
  std::uint64_t id_ = 0;
  bool added_token_matches_ = false;
  bool found_ = false;
};

Json find_in_json(const fs::path& path, const std::string& text) {
  if (!is_there(path)) return {};
  const MappedFile file(path);
  TokenFinder finder(text);
  in_context(path.string(), [&] { return Json::sax_parse(file.bytes(), &finder); });
  return finder.id();
}

/// Looks in the vocabularies that a tokenizer may have in place of tokenizer.json.
Json find_in_vocabulary(const fs::path& folder, const std::string& text) {
  if (is_there(folder / kTekkenFile)) {
    return text == kDefaultEos ? Json(kTekkenEosId) : find_in_json(folder / kTekkenFile, text);
  }
  if (is_there(folder / kSentencePieceFile)) {
    const MappedFile file(folder / kSentencePieceFile);
    if (const std::optional<int> id = find_sentencepiece(file.bytes(), text)) return *id;
  }
  return find_in_json(folder / kVocabularyFile, text);
}

/// Null if no file lists the token.
Json find_token_id(const fs::path& folder, const Json& tokenizer_config, const std::string& text) {
  if (Json id = find_in_json(folder / kTokenizerFile, text); !id.is_null()) return id;
  const Json added = get(tokenizer_config, "added_tokens_decoder");
  for (const auto& [id, token] : added.items()) {
    // Any other key could parse as a document of any size.
    const bool is_number = id.find_first_not_of("0123456789") == std::string::npos;
    if (is_number && token_text(token) == text) return Json::parse(id, nullptr, false);
  }
  if (Json id = find_in_json(folder / kAddedTokensFile, text); !id.is_null()) return id;
  return find_in_vocabulary(folder, text);
}

void add_config_ids(const fs::path& path, std::set<int>& ids) {
  const Json given = outer_or_text_key(object_or_empty(path), "eos_token_id");
  // Iterating over a number visits it, and over null nothing.
  for (const Json& id : given) {
    if (!is_token_id(id)) {
      fail("{}: \"eos_token_id\" must be a token id or a list of them", path.string());
    }
    ids.insert(id.get<int>());
  }
}

void add_tokenizer_ids(const fs::path& folder, std::set<int>& ids) {
  const Json config = object_or_empty(folder / kTokenizerConfigFile);
  // As in transformers, the older file wins unless the config lists the added tokens itself.
  Json names = config;
  if (!config.contains("added_tokens_decoder")) {
    names.update(object_or_empty(folder / kSpecialTokensFile));
  }
  if (is_there(folder / kSentencePieceFile) || is_there(folder / kTekkenFile)) {
    names.emplace("eos_token", kDefaultEos);
  }
  for (const char* key : {"eos_token", "eot_token"}) {
    const Json text = token_text(get(names, key));
    if (!text.is_string()) continue;
    const Json id = find_token_id(folder, config, text.get<std::string>());
    if (is_token_id(id)) ids.insert(id.get<int>());
  }
}

}  // namespace

std::vector<int> read_stop_tokens(const fs::path& folder, const fs::path& base) {
  std::set<int> ids;
  for (const fs::path& each : std::set{folder, base_folder(folder, base)}) {
    for (const char* name : kFilesWithEosIds) add_config_ids(each / name, ids);
    add_tokenizer_ids(each, ids);
  }
  return {ids.begin(), ids.end()};
}

std::vector<fs::path> stop_token_files(const fs::path& folder) {
  std::vector<fs::path> files{folder / kTokenizerConfigFile, folder / kSpecialTokensFile,
                              folder / kAddedTokensFile,     folder / kTokenizerFile,
                              folder / kVocabularyFile,      folder / kSentencePieceFile,
                              folder / kTekkenFile};
  for (const char* name : kFilesWithEosIds) files.push_back(folder / name);
  return files;
}

}  // namespace mpk
