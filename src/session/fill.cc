// Sequence::Fill, for benchmarks at a depth that would take too long to read.
#include <algorithm>
#include <random>

#include "kernels/entries.h"
#include "session/sequence.h"

namespace kvsift {

void Sequence::Fill(size_t tokens) {
  std::vector<float> noise(2 * kMaxHeadSize);
  std::mt19937 random(1);
  std::ranges::generate(noise, [&] { return std::normal_distribution<float>()(random); });
  for (size_t left = tokens; left > 0;) {
    const size_t count = policy_.budget && policy_.chunk > 0 ? std::min(left, policy_.chunk) : left;
    cache_.Extend(count, next_position_, {});
    for (const HeadId id : cache_.head_ids()) {
      const PagedHead head = cache_.Pages(id);
      for (size_t slot = head.size - count; slot < head.size; ++slot) {
        WriteKey(head, slot, &noise[random() % kMaxHeadSize]);
        WriteValue(head, slot, &noise[random() % kMaxHeadSize]);
      }
    }
    tokens_.resize(tokens_.size() + count);
    next_position_ += static_cast<int32_t>(count);
    left -= count;
    if (policy_.budget) CutTo(*policy_.budget, Moment::kChunk, {});
  }
}

}  // namespace kvsift
