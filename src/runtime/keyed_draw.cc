#include "runtime/keyed_draw.h"

#include <xxhash.h>

#include <array>
#include <cmath>

namespace kvsift {

int64_t KeyedDraw(std::span<const llama_token_data> candidates, DrawKey key) {
  int64_t best = -1;
  double highest = 0;
  for (int64_t index = 0; index < std::ssize(candidates); ++index) {
    const llama_token_data& candidate = candidates[index];
    if (!(candidate.p > 0)) continue;
    const std::array words = {key.seed, key.position, key.attempt, static_cast<uint32_t>(candidate.id)};
    const double uniform = (static_cast<double>(XXH3_64bits(words.data(), sizeof(words)) >> 12) + 0.5) * 0x1p-52;
    // The noise is at least 1 - uniform, so most tokens of a long list need no logarithm.
    if (candidate.p <= highest * (1 - uniform)) continue;
    if (const double score = candidate.p / -std::log(uniform); score > highest) {
      highest = score;
      best = index;
    }
  }
  return best;
}

}  // namespace kvsift
