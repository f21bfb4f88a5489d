#pragma once
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cache/images/image_parts.h"
#include "cache/shape.h"
#include "runtime/vocabulary.h"

namespace kvsift {

/// Tokens as the bytes that they stand for. A model often draws other tokens than its text is later split into, so
/// prompts are compared with evicted caches in this form. A control token has bytes that no text can have. So has an
/// image part's first patch; its others have none, so that no offset lies within a part.
class Transcript {
 public:
  Transcript() = default;
  Transcript(const Vocabulary& vocabulary, std::span<const Token> tokens, const ImageParts& images = {});

  /// Tokens as their keys, which no other tokens share.
  Transcript(std::span<const Token> tokens, const ImageParts& images);

  static std::string BytesOf(const Vocabulary& vocabulary, Token token, const ImageParts& images = {});

  const std::string& text() const { return text_; }
  const std::vector<Token>& ids() const { return ids_; }
  size_t tokens() const { return ends_.size() - 1; }
  /// Where the first `tokens` tokens end.
  size_t Offset(size_t tokens) const { return ends_[tokens]; }
  /// The tokens that end at `offset` or before.
  size_t TokensWithin(size_t offset) const;
  bool IsBoundary(size_t offset) const { return Offset(TokensWithin(offset)) == offset; }
  /// Moves an offset back to where reading can go on, which is not within an image.
  size_t ResumableAt(size_t offset) const;

 private:
  std::string text_;
  std::vector<Token> ids_;
  std::vector<uint32_t> ends_ = {0};
  std::vector<TokenRange> parts_;  // Of images, where their patches have bytes of their own.
};

}  // namespace kvsift
