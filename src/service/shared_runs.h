#pragma once
#include <span>
#include <vector>

#include "cache/shape.h"

namespace kvsift {

/// Tokens of a prompt that an earlier text has too, from its token `source` on.
struct SharedRun {
  TokenRange tokens;
  size_t source;
};

/// The runs of at least `least` tokens after the prompt's first `start`, in order. Each is as long as it can be, so
/// they may come from anywhere. None has the last token, whose logits are needed.
std::vector<SharedRun> SharedRuns(std::span<const Token> earlier, std::span<const Token> prompt, size_t start,
                                  size_t least);

size_t TokensIn(std::span<const SharedRun> runs);

}  // namespace kvsift
