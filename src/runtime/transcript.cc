#include "runtime/transcript.h"

#include <algorithm>

namespace kvsift {

Transcript::Transcript(const Vocabulary& vocabulary, std::span<const Token> tokens, const ImageParts& images)
    : ids_(tokens.begin(), tokens.end()) {
  for (const Token token : tokens) {
    text_ += BytesOf(vocabulary, token, images);
    ends_.push_back(static_cast<uint32_t>(text_.size()));
  }
}

Transcript::Transcript(std::span<const Token> tokens, const ImageParts& images)
    : text_(images.Keys(tokens)), ids_(tokens.begin(), tokens.end()) {
  for (const Token token : tokens) {
    if (ImageParts::IsPatch(token) && ImageParts::PatchOf(token) == 0)
      parts_.push_back({ends_.back(), ends_.back() + images.Of(token).tokens * kKeyBytes});
    ends_.push_back(ends_.back() + kKeyBytes);
  }
}

size_t Transcript::ResumableAt(size_t offset) const {
  const auto part = std::ranges::upper_bound(parts_, offset, {}, &TokenRange::end);
  return part != parts_.end() ? std::min(offset, part->begin) : offset;
}

std::string Transcript::BytesOf(const Vocabulary& vocabulary, Token token, const ImageParts& images) {
  constexpr char kNeverInUtf8 = '\xFF';
  if (ImageParts::IsPatch(token))
    return ImageParts::PatchOf(token) > 0 ? "" : kNeverInUtf8 + images.Of(token).id + kNeverInUtf8;
  std::string piece = vocabulary.Piece(token);
  if (!piece.empty() && piece.find(kNeverInUtf8) == std::string::npos) return piece;
  return kNeverInUtf8 + std::to_string(token) + kNeverInUtf8;
}

size_t Transcript::TokensWithin(size_t offset) const {
  return std::ranges::upper_bound(ends_, offset) - ends_.begin() - 1;
}

}  // namespace kvsift
