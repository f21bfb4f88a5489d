#pragma once
#include <deque>
#include <mutex>
#include <optional>

#include "runtime/engine.h"

namespace kvsift {

/// A smaller model that drafts for another, and its caches between replies. Safe to use from several threads.
class DraftModel {
 public:
  /// Its cache of a text: of the first few tokens, and of those from `from` on.
  struct Window {
    TokenCache cache;
    size_t from;
  };

  /// Loads `options.draft_model`. Throws as Engine does, and InputError if its tokens are not the target's.
  DraftModel(const ModelOptions& options, const llama_model& target, const ModelInfo& target_info);

  Engine& engine() { return engine_; }
  /// Moves the window if the text has outgrown it, and takes back what the text no longer has. Returns the tokens that
  /// it lacks then, of which there is at least one.
  std::vector<Token> Align(Window& window, std::span<const Token> text) const;

  /// The window that has most of a cache's text, or an empty one. Only what forks of that cache have left counts, so
  /// that no text speeds up another user's.
  Window Resume(const TokenCache& target);
  void Keep(const TokenCache& target, Window window);
  /// What its caches take on GPUs, for one reply.
  size_t GpuBytes() const;

 private:
  std::vector<Token> Shown(std::span<const Token> text, size_t from) const;
  Window Empty(size_t from) const;

  Engine engine_;
  size_t capacity_;
  std::mutex mutex_;
  std::deque<std::pair<std::weak_ptr<const IndexedShape>, Window>> idle_;  // Forks share their shape.
};

}  // namespace kvsift
