#pragma once
#include <optional>
#include <string>
#include <vector>

#include "store/store.h"

namespace kvsift {

/// How far a checkpoint takes a prompt.
struct Reach {
  size_t prompt_tokens = 0;
  size_t kept_tokens = 0;  // Of the checkpoint's own, which may spell the same text otherwise.
};

/// What never changes about a sequence that later prompts may start from.
class Checkpoint {
 public:
  /// `text` is the sequence as its scope spells it.
  Checkpoint(Scope scope, std::string text, const Sequence& sequence);
  Checkpoint(Scope scope, std::string text, const CacheFile& file, const Model& model);

  const Scope& scope() const { return scope_; }
  const std::string& text() const { return text_; }
  size_t tokens() const { return stats_.tokens_seen; }
  const CacheStats& stats() const { return stats_; }

  /// The bytes that the prompt starts with too, whether or not the sequence can go back to there.
  size_t SharedBytes(const Transcript& prompt) const;
  Reach ReachIn(const Transcript& wanted) const;
  bool Precedes(const Checkpoint& later) const;
  /// Whether it takes every prompt as far as `earlier` does, or to within a token.
  bool Covers(const Checkpoint& earlier) const;

 private:
  void Index(const Vocabulary& vocabulary, std::span<const Token> tokens, const ImageParts& images,
             size_t rewind_limit);

  Scope scope_;
  std::string text_;
  CacheStats stats_;
  bool has_logits_;
  /// Until a cache has evicted it is exact, and so serves only its own tokens, even in a scope that goes by text.
  std::optional<std::vector<Token>> exact_ids_;
  std::vector<uint32_t> ends_;  // The lengths of the text that it can go back to, a token apart, up to the whole.
};

}  // namespace kvsift
