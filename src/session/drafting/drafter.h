// Drafts only propose tokens. They work on a fork that has no full cache, and a pass over that draws the real ones.
#pragma once
#include "session/decoder.h"

namespace kvsift {

/// Whether a round is likely to be quicker than steps. Sequences that step together share the weights already, so only
/// one that `is_alone` quotes while it is all in memory. Allocates nothing.
bool GainsByRound(const Sequence& sequence, const Decoder& decoder, bool is_alone);

/// Drafts tokens from the heads alone or quotes them from the text, and verifies them all in one pass.
Passes Round(Sequence& sequence, Decoder& decoder);

}  // namespace kvsift
