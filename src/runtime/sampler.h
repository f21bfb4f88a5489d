#pragma once
#include <memory>
#include <span>

#include "kvsift/sampling.h"
#include "runtime/engine.h"

namespace kvsift {

/// llama.cpp's samplers, in its order, over logits that kvsift holds.
class Sampler {
 public:
  /// The penalties count `history` as already seen. Throws InputError.
  Sampler(const Engine& engine, const Sampling& sampling, std::span<const Token> history);
  ~Sampler();

  /// Draws a token, and remembers it.
  Token Next(std::span<const float> logits);
  /// From the next token on, the text must follow this GBNF. Throws InputError.
  void Constrain(const std::string& grammar);

 private:
  struct Chain;
  std::unique_ptr<Chain> chain_;
};

}  // namespace kvsift
