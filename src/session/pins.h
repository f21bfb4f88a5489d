#pragma once
#include <algorithm>
#include <vector>

#include "cache/shape.h"

namespace kvsift {

/// The tokens that no cut may remove, whatever the method. They need not have been read yet.
struct Pins {
  std::vector<TokenRange> ranges;

  size_t CountIn(TokenRange tokens = {0, kMaxTokens}) const {
    size_t count = 0;
    for (const TokenRange range : ranges)
      count += SaturatingSub(std::min(range.end, tokens.end), std::max(range.begin, tokens.begin));
    return count;
  }

  /// How many of the sequence's first tokens are pinned.
  size_t prefix() const { return !ranges.empty() && ranges[0].begin == 0 ? ranges[0].end : 0; }

  /// Frees the tokens from `end` on.
  void Truncate(size_t end) {
    std::erase_if(ranges, [&](TokenRange range) { return range.begin >= end; });
    for (TokenRange& range : ranges) range.end = std::min(range.end, end);
  }
};

}  // namespace kvsift
