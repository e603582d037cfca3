#include "runtime/checkpoint/sentencepiece.h"

namespace mpk {
namespace {

/// Takes a Protocol Buffers field off the front of `message`, if it is field 1 and has a length.
std::optional<std::string_view> take_field_one(std::string_view& message) {
  constexpr char kTag = 1 << 3 | 2;
  constexpr size_t kMaxLengthBytes = 4;
  if (!message.starts_with(kTag)) return std::nullopt;
  // Each byte has seven bits of the length, lowest first. Its top bit says that more follow.
  size_t length = 0;
  for (size_t i = 1; i <= kMaxLengthBytes && i < message.size(); ++i) {
    const size_t byte = static_cast<unsigned char>(message[i]);
    length |= (byte & 0x7f) << (7 * (i - 1));
    if (byte & 0x80) continue;
    message.remove_prefix(i + 1);
    if (length > message.size()) break;
    const std::string_view field = message.substr(0, length);
    message.remove_prefix(length);
    return field;
  }
  return std::nullopt;
}

}  // namespace

// A model starts with its pieces, in the order of their ids, and a piece starts with its text.
std::optional<int> find_sentencepiece(std::string_view model, std::string_view text) {
  for (int id = 0;; ++id) {
    std::optional<std::string_view> piece = take_field_one(model);
    if (!piece) return std::nullopt;
    if (take_field_one(*piece) == text) return id;
  }
}

}  // namespace mpk
