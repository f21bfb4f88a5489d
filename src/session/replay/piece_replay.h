#pragma once
#include "session/plan.h"

namespace kvsift {

/// What a replay must know of the conversation around a text.
struct TextFrame {
  size_t text_start = 0;        // The template's prefix ends here.
  std::vector<Token> turn_end;  // What ends a user's turn.
};

/// The model's second reading of one piece of a text, on a fork of the cache, a few tokens at a time.
/// After an exception it is void.
class PieceReplay {
 public:
  /// For as many of the first `waiting` tokens as there is room for.
  PieceReplay(const Plan& plan, const TokenCache& cache, std::shared_ptr<const Replay> replay, TokenRange waiting,
              const TextFrame& frame);

  const Replay& replay() const { return *replay_; }
  TokenRange piece() const { return piece_; }
  /// With the pages that it shares, and the last of each head that it has copied.
  size_t bytes() const { return fork_.bytes() + fork_.shape().page_row_bytes(); }
  size_t done() const { return done_; }
  size_t remaining() const { return tokens_.size() - done_; }

  /// Takes up to `most` tokens for a forward pass, after which Tally must be called.
  BatchItem Open(size_t most);
  void Tally(const ParallelFor& parallel);
  /// Patches cannot share a pass with tokens.
  bool can_share_pass() const { return remaining() == 0 || !ImageParts::IsPatch(tokens_[done_]); }
  bool is_open() const { return open_ > 0; }

  /// Frees the fork, and gives a matrix of [query head][slot of the piece] for each head.
  std::vector<Matrix> TakeAttention();

 private:
  std::shared_ptr<const Replay> replay_;
  TokenCache fork_;
  std::vector<Token> tokens_;  // The request, and then the piece.
  TokenRange piece_;
  std::vector<Matrix> attention_;
  size_t done_ = 0;
  size_t open_ = 0;
};

}  // namespace kvsift
