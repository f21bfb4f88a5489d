#pragma once
#include <memory>
#include <vector>

#include "cache/kv_cache.h"
#include "methods/signals.h"
#include "runtime/engine.h"

namespace kvsift {

/// The model's second reading of one piece of a text, on a fork of the cache, a few tokens at a time.
/// After an exception it is void.
class PieceReplay {
 public:
  /// `tokens` are the request and then the piece. No pass has more than `batch` of them.
  PieceReplay(std::shared_ptr<const Replay> replay, TokenRange piece, std::vector<Token> tokens, ImageParts images,
              KvCache fork, int32_t first_position, size_t batch);

  const Replay& replay() const { return *replay_; }
  TokenRange piece() const { return piece_; }
  size_t done() const { return done_; }
  size_t remaining() const { return tokens_.size() - done_; }

  /// Takes up to `most` tokens for a forward pass, after which Tally must be called.
  ForwardShare Open(size_t most);
  void Tally(const ParallelFor& parallel);
  bool is_at_image() const { return remaining() > 0 && ImageParts::IsPatch(tokens_[done_]); }
  bool is_open() const { return open_ > 0; }

  /// Frees the fork, and gives a matrix of [query head][slot of the piece] for each head.
  std::vector<Matrix> TakeAttention();

 private:
  std::shared_ptr<const Replay> replay_;
  TokenRange piece_;
  std::vector<Token> tokens_;
  ImageParts images_;
  KvCache fork_;
  int32_t next_position_;
  std::vector<Matrix> attention_;
  size_t done_ = 0;
  size_t open_ = 0;
};

}  // namespace kvsift
