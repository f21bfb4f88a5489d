#pragma once
#include "cache/token_cache.h"

namespace kvsift {

/// Fills the `to` cache's newest entries with those of some tokens of `from`, whose keys it turns to their new
/// positions. Each has only a full cache, of one shape that has its ropes. Throws what Segment does.
void CopyMoved(const TokenCache& from, TokenRange tokens, TokenCache& to);

}  // namespace kvsift
