#pragma once
#include <array>

#include "runtime/sampler.h"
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

  /// The token for the next step of a sequence of `length` tokens: the same until it has grown. None: the text is over.
  std::optional<Token> Next(std::span<const float> logits, size_t length, bool is_full = false);
  std::optional<Token> Next(const Sequence& sequence) {
    return Next(sequence.logits, sequence.cache.tokens_seen(), sequence.IsFull());
  }
  /// The first reason counts.
  void End(StopReason reason);

  const std::optional<StopReason>& stop() const { return stop_; }
  std::string_view text() const { return stream_.text(); }
  const std::vector<Token>& tokens() const { return tokens_; }

 private:
  const Vocabulary& vocabulary_;
  std::optional<size_t> max_tokens_;
  Sampler sampler_;
  Listener listener_;
  TextStream stream_;
  std::vector<Token> tokens_;
  std::optional<size_t> length_at_draw_;
  std::optional<StopReason> stop_;
};

/// One decode step for sequences of one model, with a token each, in as few passes as can be.
void StepTogether(std::span<Sequence* const> sequences, std::span<const Token> tokens,
                  const std::stop_token& stop = {});
inline void Step(Sequence& sequence, Token token) { StepTogether(std::array{&sequence}, {&token, 1}); }

/// Continues each sequence to the end of its text.
std::vector<Generation> Generate(std::span<Sequence* const> sequences, const Sampling& sampling,
                                 const Observer& observer);

}  // namespace kvsift
