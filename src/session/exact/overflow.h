#pragma once
#include "session/sequence.h"

namespace kvsift {

/// No cache is exact past the model's context. If `coming` more tokens would fill it and the plan has another to go
/// on with, reads the whole text again under that one. If it throws, the sequence keeps its plan and its tokens.
void EvictPastContext(Sequence& sequence, size_t coming, const std::stop_token& stop);

}  // namespace kvsift
