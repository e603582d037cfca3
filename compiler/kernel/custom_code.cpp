#include "compiler/kernel/custom_code.h"

#include <algorithm>
#include <array>

#include "compiler/ops/custom.h"
#include "runtime/io/fail.h"
#include "runtime/io/file.h"

namespace mpk {
namespace {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;

/// With what to use instead. Most of these would compile, and then go wrong inside a worker.
constexpr std::pair<std::string_view, std::string_view> kRefused[]{
    {"#include", "it must stand alone, and has CUDA's built-in functions already"},
    {"__shared__", "use block.shared"},
    {"__syncthreads", "use block.sync()"},
    {"threadIdx", "use block.thread"},
    {"blockDim", "use block.threads"},
    {"blockIdx", "use block.row and block.part"},
    {"gridDim", "use output.rows and block.parts"}};

/// The length of the comment, the string, the word or else the character that starts the text.
size_t token_length(std::string_view text) {
  const auto until = [&](size_t end) { return std::clamp<size_t>(end, 1, text.size()); };
  if (text.starts_with("//")) return until(text.find('\n'));
  if (text.starts_with("/*")) return until(std::min(text.find("*/", 2), text.size()) + 2);
  if (text.front() == '"') return until(std::min(text.find_first_of("\"\n", 1), text.size()) + 1);
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (text.front() != '#' && !is_letter(text.front())) return 1;
  return std::find_if_not(text.begin() + 1, text.end(), is_letter) - text.begin();
}

void check_words(std::string_view text, const std::string& file) {
  for (size_t at = 0; at < text.size();) {
    const std::string_view token = text.substr(at, token_length(text.substr(at)));
    for (const auto& [word, advice] : kRefused) {
      // The barrier has variants, such as __syncthreads_count.
      if (token != word && !(word.starts_with("__") && token.starts_with(word))) continue;
      fail("{}({}): a custom op cannot use {}: {}", file,
           std::ranges::count(text.substr(0, at), '\n') + 1, token, advice);
    }
    at += token.size();
  }
}

/// Ends the macros that the text defines, which its namespace does not hold in.
std::string undefine_macros(std::string_view text) {
  std::string lines;
  std::array<std::string_view, 2> before;
  for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    const std::string_view token = text.substr(0, length = token_length(text));
    if (token == " " || token == "\t" || token.starts_with("/*")) continue;
    if (before[1] == "#define" || (before[0] == "#" && before[1] == "define"))
      lines += fmt::format("#undef {}\n", token);
    before = {before[1], token};
  }
  return lines;
}

std::string read_source(const std::string& file) {
  std::string text = read_file(file, kMaxSourceBytes);
  if (text.find('\0') != std::string::npos) {
    fail("{} has a zero byte; if it is UTF-16, save it as UTF-8", file);
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  check_words(text, file);
  return text;
}

/// For a #line directive.
std::string file_literal(std::string name) {
  const auto is_special = [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; };
  std::ranges::replace_if(name, is_special, '_');
  return '"' + name + '"';
}

std::string call_of(const CustomCode& op) { return "the call of " + op.name; }

}  // namespace

std::vector<CustomCode> read_custom_code(const Graph& graph, const std::filesystem::path& folder) {
  std::vector<CustomCode> code;
  for (const auto& op : graph.custom_ops) {
    const std::string file = (folder / op->source).string();
    code.push_back({std::string(op->name), op->signature(), file,
                    in_context("op " + quote(op->name), [&] { return read_source(file); })});
  }
  return code;
}

std::string custom_source(std::span<const CustomCode> code) {
  if (code.empty()) return "";
  // A namespace for each op lets two of them have helpers of one name, or share a file.
  constexpr std::string_view kOp = R"(namespace op_{0} {{
#line 1 {1}
{2}

}}
{5}#line 1 {3}
template <> struct mpk::custom::Function<{0}> {{
  static MPK_DEVICE void call(auto... arguments) {{ op_{0}::{4}(arguments...); }}
}};
)";
  std::string source = "#include \"tasks/custom/task.cuh\"\n";
  for (int index = 0; const CustomCode& op : code) {
    source += fmt::format(kOp, index++, file_literal(op.file), op.text, file_literal(call_of(op)),
                          op.name, undefine_macros(op.text));
  }
  return source + "#line 1 \"mpk.cu\"\n";
}

std::string explain_errors(std::span<const CustomCode> code, const std::string& log) {
  // An error outside the users' files follows from one inside them, or from a call that fails.
  std::string errors;
  for (size_t begin = 0, end = 0; begin < log.size(); begin = end + 2) {
    end = std::min(log.find("\n\n", begin), log.size());
    const std::string entry = log.substr(begin, end - begin);
    for (const CustomCode& op : code) {
      if (errors.empty() && entry.starts_with(call_of(op) + "(")) {
        return fmt::format("{} must have balanced braces, and define {}", op.file, op.signature);
      }
    }
    const auto is_about = [&](const CustomCode& op) { return entry.starts_with(op.file + "("); };
    if (entry.find("error") < entry.find('\n') && std::ranges::any_of(code, is_about))
      errors += "\n" + entry;
  }
  return "a custom op does not compile:" + (errors.empty() ? "\n" + log : errors);
}

}  // namespace mpk
