// Sequence::Fill, for benchmarks at a depth that would take too long to read.
#include <algorithm>

#include "cache/noise.h"
#include "session/sequence.h"

namespace kvsift {

void Sequence::Fill(size_t tokens) {
  const size_t total = tokens_.size() + tokens;
  const std::optional<size_t> keep = policy_.KeepAfterReading(total);
  while (tokens_.size() < total) {
    const size_t count =
        std::min(total - tokens_.size(), policy_.chunk > 0 ? policy_.chunk : model_.engine().micro_batch());
    cache_.Extend(count, next_position_, {});
    WriteNoise(cache_, count, model_.engine().Parallel());
    cache_.CommitPass();
    tokens_.resize(tokens_.size() + count);
    next_position_ += static_cast<int32_t>(count);
    // So that no replay reads them.
    DropLogs();
    if (keep && policy_.chunk > 0) CutTo(*keep, Moment::kChunk, {});
  }
}

}  // namespace kvsift
