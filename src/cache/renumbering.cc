// KvCache::Renumber: closes the gaps that eviction leaves in the positions.
#include <algorithm>
#include <array>

#include "cache/kv_cache.h"
#include "kernels/entries.h"

namespace kvsift {
namespace {

int32_t PositionOf(size_t slot, const PagedHead& head, int32_t end) {
  return end - static_cast<int32_t>(head.size - slot);
}

/// Positions rise with the slots, so once an entry is in its place, all the later ones are.
size_t EntriesToMove(const PagedHead& head, int32_t end) {
  size_t count = head.size;
  while (count > 0 && head.tag(count - 1).position == PositionOf(count - 1, head, end)) --count;
  return count;
}

}  // namespace

bool KvCache::IsConsecutiveAfter(size_t lasting, int32_t end) const {
  return std::ranges::all_of(ids_, [&](HeadId id) { return EntriesToMove(Pages(id), end) <= lasting; });
}

void KvCache::RenumberHead(HeadId id, int32_t end) {
  const PagedHead head = Pages(id);
  const size_t count = EntriesToMove(head, end);
  const Head& stored = heads_[id.index];
  const PagedHead original{head.layout, stored.original.data(), stored.original_entries};
  for (size_t slot = 0; slot < std::min(count, original.size); ++slot) {
    std::array<float, kMaxHeadSize> key;
    ReadKey(original, slot, key.data());
    WriteKey(head, slot, key.data());
    head.tag(slot) = original.tag(slot);
  }
  for (size_t first = 0; first < count; first += kPageEntries) {
    std::array<int32_t, kPageEntries> moves{};
    for (size_t slot = first; slot < std::min(count, first + kPageEntries); ++slot) {
      moves[slot - first] = PositionOf(slot, head, end) - head.tag(slot).position;
      head.tag(slot).position += moves[slot - first];
      if (shape_.has_moves) head.move(slot) += moves[slot - first];
    }
    if (!shape_.has_moves) {
      RotateKeys(shape_.ropes[id.layer], moves, shape_.key_type, head.page(first) + head.layout.keys().offset);
    }
  }
}

void KvCache::Renumber(int32_t end, size_t lasting, const ParallelFor& parallel) {
  for (const HeadId id : ids_) {
    Head& head = heads_[id.index];
    const size_t count = EntriesToMove(Pages(id), end);
    if (count > 0 && lasting > head.original_entries && !shape_.has_moves) {
      head.original = head.pages;
      head.original.Truncate(1);
      head.original_entries = std::min(lasting, head.size);
    }
    head.pages.PrepareWrite(0, DivideUp(count, kPageEntries));
  }
  parallel(ids_.size(), [&](size_t i) { RenumberHead(ids_[i], end); });
}

}  // namespace kvsift
