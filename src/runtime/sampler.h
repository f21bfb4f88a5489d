#pragma once
#include <memory>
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
  /// A copy makes the same random draws. Use both from one thread.
  Sampler(const Sampler& other);
  ~Sampler();

  /// Draws a token, and remembers it.
  Token Next(std::span<const float> logits);
  /// Right after that, the tokens that it drew from, with their probabilities. None if it took the likeliest.
  std::vector<std::pair<Token, float>> Chances() const;
  /// The time that its grammar has taken since the last call, in copies too.
  double TakeGrammarSeconds() const;

 private:
  struct Chain;
  std::unique_ptr<Chain> chain_;
};

}  // namespace kvsift
