#pragma once
#include <memory>
#include <optional>
#include <vector>

#include "session/decoder.h"

namespace kvsift {

/// One sequence's part in a round: tokens guessed from its memory alone or quoted from its text, and then judged by an
/// exact pass.
class Draft {
 public:
  /// With the tokens that the decoder has drawn and the sequence lacks, the round takes at most `most`.
  Draft(Turn turn, size_t most);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  /// Quotes if it can, and else readies a fork to guess on, if there is room for any guess.
  void StartGuessing(const std::stop_token& stop);
  bool is_guessing() const { return fork_ != nullptr; }
  /// A step of the fork, after which Guess takes the next token.
  PassShare OpenStep();
  void Guess();
  void StopGuessing();

  /// The exact pass, which draws the real tokens. If it fails, it has changed nothing.
  PassShare OpenPass();
  /// After that pass: takes back what was guessed wrongly. The times are those of the whole round.
  void Close(double draft_seconds, double pass_seconds, const std::stop_token& stop);

 private:
  /// Ends the draft with what followed an earlier match of its tokens, if that is likely enough.
  bool Quote();
  size_t guesses() const { return tokens_.size() - owed_; }
  bool Accepts(std::span<const float> logits);

  Sequence& sequence_;
  Decoder& decoder_;
  size_t start_;  // The sequence's length before the round.
  size_t most_;
  std::vector<Token> tokens_;  // The owed ones, and then the guesses.
  size_t owed_;
  std::vector<size_t> kinds_;  // Of the fork's guesses. Any later ones are quoted.
  size_t matched_ = 0;         // The length of the match before the first of those.
  size_t accepted_ = 0;
  double survival_ = 1;
  std::unique_ptr<TokenCache> fork_;
  std::unique_ptr<Sampler> sampler_;
  std::vector<float> logits_;
  std::optional<TokenCache::Bounded> before_;  // A hybrid's state, to go back to.
  std::function<bool(std::span<const float>)> accepts_;
};

/// Whether a sequence that is all in memory would gain by a round in place of a step. Allocates nothing.
bool IsQuoting(Turn turn);

/// Drafts for these sequences of one model, and verifies the drafts in one pass over the weights and the disk.
void RunRound(std::span<const Turn> turns, const std::stop_token& stop);

}  // namespace kvsift
