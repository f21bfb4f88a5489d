#pragma once
#include <cstdint>
#include <string>
#include <vector>

#include "chat/prompt.h"
#include "store/cache_file.h"

namespace kvsift {

/// The prompts that may share caches: one owner's, under one compression and one way of pinning.
struct Scope {
  static constexpr size_t kIdLength = 40;

  Scope(const Plan& plan, const std::string& owner, std::string pinning);

  /// Whether no prompt in it is given as tokens.
  bool is_only_chats() const { return pins.starts_with("chat"); }

  std::string id;  // It gives away nothing of the owner.
  std::string pins;
};

/// How far a checkpoint takes a prompt.
struct Reach {
  size_t prompt_tokens = 0;
  size_t kept_tokens = 0;  // Of the checkpoint's own, which may spell the same text otherwise.
};

/// What never changes about a sequence that later prompts may start from.
class Checkpoint {
 public:
  /// `text` is the transcript of the sequence.
  Checkpoint(Scope scope, std::string text, const Sequence& sequence);
  Checkpoint(Scope scope, std::string text, const CacheFile& file, const Model& model);

  const Scope& scope() const { return scope_; }
  const std::string& text() const { return text_; }
  size_t tokens() const { return stats_.tokens_seen; }
  const CacheStats& stats() const { return stats_; }

  /// The bytes that the prompt starts with too, whether or not the sequence can go back to there.
  size_t SharedBytes(const ServedPrompt& prompt) const;
  Reach ReachIn(const ServedPrompt& prompt) const;
  bool Precedes(const Checkpoint& later) const;
  /// Whether it takes every prompt as far as `earlier` does, or to within a token.
  bool Covers(const Checkpoint& earlier) const;

 private:
  void Index(const Vocabulary& vocabulary, const std::vector<Token>& tokens, const ImageParts& images,
             size_t rewind_limit);

  Scope scope_;
  std::string text_;
  std::vector<Token> tokens_;  // Only where a prompt may be given as tokens, since they outweigh the text.
  CacheStats stats_;
  bool has_logits_;
  std::vector<uint32_t> ends_;  // The lengths of the text that it can go back to, a token apart, up to the whole.
};

}  // namespace kvsift
