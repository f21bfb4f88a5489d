#pragma once
#include <cstddef>

#include "methods/signals.h"

namespace kvsift {

/// One forward pass of a replay.
struct ReplayPass {
  TokenRange piece;     // The tokens being scored.
  TokenRange replayed;  // Their copy and what precedes it, at its full length.
  size_t tokens;        // The newest of the head's tokens, which this pass added.
};

/// Adds the pass's attention on the piece to `attention`, which is [query head][slot of the piece].
void TallyReplay(const Replay& replay, const ReplayPass& pass, const HeadView& head, Matrix& attention);

}  // namespace kvsift
