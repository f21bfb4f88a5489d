#pragma once
#include <cstdint>
#include <span>

#include "llama.h"

namespace kvsift {

/// What a draw's noise depends on, beside the token.
struct DrawKey {
  uint32_t seed;
  uint32_t position;
  uint32_t attempt;
};

/// Draws by probability, and gives the index; -1 if none has any. It takes the largest probability over exponential
/// noise (the Gumbel-max trick). llama.cpp walks a sorted list instead, so there a rounding error that swaps two nearly
/// tied tokens changes the draw.
int64_t KeyedDraw(std::span<const llama_token_data> candidates, DrawKey key);

}  // namespace kvsift
