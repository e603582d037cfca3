// Looks a token up in a SentencePiece model, the file that checkpoints call tokenizer.model.
#pragma once

#include <optional>
#include <string_view>

namespace mpk {

/// The id of the piece with this text. A file of another kind, such as tiktoken's, has no pieces.
std::optional<int> find_sentencepiece(std::string_view model, std::string_view text);

}  // namespace mpk
