#pragma once
#include <array>

#include "runtime/sampler.h"
#include "session/drafting/lookup.h"
#include "session/sequence.h"
#include "session/text_stream.h"

namespace kvsift {

/// Draws the tokens of one text, and knows when it is over.
class Decoder {
 public:
  /// Hears of each token as it is drawn, and of the one that ends the text too.
  using Listener = std::function<void(Token token, std::span<const float> logits)>;

  /// As Sampler.
  Decoder(const Engine& engine, const Sampling& sampling, std::span<const Token> history,
          const ReplyFormat* format = nullptr, Listener listener = {});

  /// The token for the next step of a sequence of `length` tokens: the same whenever it has that length. None: the text
  /// is over.
  std::optional<Token> Next(std::span<const float> logits, size_t length, bool is_full = false);
  std::optional<Token> Next(const Sequence& sequence) {
    return Next(sequence.logits, sequence.cache.tokens_seen(), sequence.IsFull());
  }
  /// The same where nothing may throw. A failure gives none, and the next call of Next throws it.
  std::optional<Token> NextWithinPass(std::span<const float> logits, size_t length) noexcept;
  /// The first reason counts.
  void End(StopReason reason);
  /// The same, where the sequence cannot take the tokens that it lacks.
  void Abandon(StopReason reason);

  /// Goes on with another sequence, which has `length` tokens and none that it has drawn.
  void Restart(size_t length) { start_ = length; }
  /// The tokens that have been drawn for a sequence of `length` to take.
  std::span<const Token> Owed(size_t length) const;
  /// How many more it may draw, up to `most`.
  size_t TokensLeft(size_t most) const {
    return stop_ ? 0 : std::min(most, max_tokens_.value_or(SIZE_MAX) - tokens_.size());
  }
  const Sampler& sampler() const { return sampler_; }

  const std::optional<StopReason>& stop() const { return stop_; }
  std::string_view text() const { return stream_.text(); }
  const std::vector<Token>& tokens() const { return tokens_; }

  Drafts drafts;
  Lookup lookup;
  size_t draft_max;  // For a draft model or an MTP head.

 private:
  const Vocabulary& vocabulary_;
  std::optional<size_t> max_tokens_;
  Sampler sampler_;
  Listener listener_;
  TextStream stream_;
  std::vector<Token> tokens_;
  std::optional<size_t> start_;  // The sequence's length before the first token.
  size_t settled_ = 0;           // The sequence must take this many of the tokens before the text can end.
  std::exception_ptr failure_ = nullptr;
  std::optional<StopReason> stop_;
};

/// One decode step.
Passes Step(Sequence& sequence, Token token);
/// The same for sequences of one model, with a token each, in as few passes as can be. If one fails before the pass,
/// none is changed.
void StepTogether(std::span<Sequence* const> sequences, std::span<const Token> tokens,
                  const std::stop_token& stop = {});

/// Goes on to the end of the text: by steps, or by rounds that may each draw many tokens. `is_alone` says whether any
/// other sequence shares them.
Passes Decode(Sequence& sequence, Decoder& decoder, const bool& is_alone);

/// What a pass of this many decoded tokens must record, for which it makes room; and what follows such a pass.
Recording PrepareRecording(Sequence& sequence, size_t tokens);
Passes AfterSteps(Sequence& sequence, size_t steps);

}  // namespace kvsift
