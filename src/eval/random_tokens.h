#pragma once
#include <random>
#include <vector>

#include "kvsift/model.h"

namespace kvsift {

/// The same on every platform and run.
inline std::vector<Token> RandomTokens(const Model& model, size_t count, uint32_t seed = 1) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % model.info().vocabulary);
  return tokens;
}

}  // namespace kvsift
