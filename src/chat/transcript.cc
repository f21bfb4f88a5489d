#include "chat/transcript.h"

#include <algorithm>

namespace kvsift {

Transcript::Transcript(const Vocabulary& vocabulary, std::span<const Token> tokens) {
  for (const Token token : tokens) {
    text_ += BytesOf(vocabulary, token);
    ends_.push_back(static_cast<uint32_t>(text_.size()));
  }
}

std::string Transcript::BytesOf(const Vocabulary& vocabulary, Token token) {
  constexpr char kNeverInUtf8 = '\xFF';
  std::string piece = vocabulary.Piece(token);
  if (!piece.empty() && piece.find(kNeverInUtf8) == std::string::npos) return piece;
  return kNeverInUtf8 + std::to_string(token) + kNeverInUtf8;
}

size_t Transcript::TokensWithin(size_t offset) const {
  return std::ranges::upper_bound(ends_, offset) - ends_.begin() - 1;
}

}  // namespace kvsift
