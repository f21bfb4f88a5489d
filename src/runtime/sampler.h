#pragma once
#include <array>
#include <memory>
#include <optional>
#include <span>

#include "kvsift/sampling.h"
#include "runtime/engine.h"

namespace kvsift {

class ReplyFormat;

/// llama.cpp's samplers, in its order, over logits that kvsift holds.
class Sampler {
 public:
  /// The penalties count `history` as already seen. A chat's `format` brings the grammar for its tools and its
  /// schema. Throws InputError.
  Sampler(const Engine& engine, const Sampling& sampling, std::span<const Token> history,
          const ReplyFormat* format = nullptr);
  /// A copy makes the same random draws.
  Sampler(const Sampler& other);
  Sampler(Sampler&& other) noexcept;
  ~Sampler();

  /// Draws a token, and remembers it.
  Token Next(std::span<const float> logits);

  /// A draw from logits that are only nearly right.
  struct Guess {
    Token token;
    /// The index of the first of kErrors by which its logit would have to be too high for `rival` to be drawn.
    size_t sureness;
    std::optional<Token> rival;
  };
  static constexpr std::array kErrors = {0.06F, 0.125F, 0.25F, 0.5F, 1.0F, 2.0F, 4.0F};
  /// The two halves of Next, for a draft. Accept returns false for a token that the grammar rules out.
  Guess GuessFrom(std::span<const float> logits);
  bool Accept(Token token);

  /// Right after Next, before any other sampler on the thread draws: the tokens that it drew from, with their
  /// probabilities. None if it took the likeliest.
  std::vector<std::pair<Token, float>> Chances() const;
  /// The time that its grammar has taken since the last call, in copies too.
  double TakeGrammarSeconds() const;

 private:
  struct Chain;
  std::unique_ptr<Chain> chain_;
};

}  // namespace kvsift
