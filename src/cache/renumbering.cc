// KvCache::Renumber: closes the gaps that eviction leaves in the positions.
#include <algorithm>
#include <array>
#include <cstring>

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

std::vector<int32_t> KvCache::RenumberHead(HeadId id, int32_t end) {
  const PagedHead head = Pages(id);
  const size_t count = EntriesToMove(head, end);
  const Head& stored = heads_[id.index];
  const PagedHead original{shape_.layout(id.layer), stored.original.data(), stored.original_entries};
  DeviceLayer* device = on_device(id.layer);
  const size_t restored = std::min(count, original.size);
  Matrix keys(restored, original.layout.key_size);
  for (size_t slot = 0; slot < restored; ++slot) {
    ReadKey(original, slot, keys[slot].data());
    WriteKey(head, slot, keys[slot].data());
    head.tag(slot) = original.tag(slot);
  }
  if (device != nullptr && restored > 0) device->Write(EntryPart::kKey, id.head, SlotsFrom(0, restored), keys);
  std::vector<int32_t> left;
  for (size_t first = 0; first < count; first += kPageEntries) {
    std::array<int32_t, kPageEntries> moves{};
    for (size_t slot = first; slot < std::min(count, first + kPageEntries); ++slot) {
      moves[slot - first] = PositionOf(slot, head, end) - head.tag(slot).position;
      head.tag(slot).position += moves[slot - first];
      if (shape_.has_moves) head.move(slot) += moves[slot - first];
      if (device != nullptr) left.push_back(moves[slot - first]);
    }
    if (!shape_.has_moves && device == nullptr) {
      RotateKeys(shape_.ropes[id.layer], moves, shape_.key_type, head.page(first) + head.layout.keys().offset);
    }
  }
  return left;
}

void KvCache::PrepareRenumber(int32_t end, size_t lasting) {
  for (const HeadId id : ids_) {
    Head& head = heads_[id.index];
    const size_t count = EntriesToMove(Pages(id), end);
    if (count > 0 && lasting > head.original_entries && !shape_.has_moves) {
      const size_t entries = std::min(lasting, head.size);
      const LooseHead copy = Copy(id, SlotsFrom(0, entries));
      head.original.PrepareWrite(0, 1);
      std::memcpy(head.original.data()[0], copy.head().page(0), copy.head().layout.bytes());
      head.original_entries = entries;
    }
    head.pages.PrepareWrite(0, DivideUp(count, kPageEntries));
    if (DeviceLayerPtr& layer = devices_[id.layer]; count > 0 && layer && layer->is_shared()) {
      std::vector<Slots> all;
      for (const HeadId other : head_ids({id.layer, id.layer + 1})) all.push_back(SlotsFrom(0, Pages(other).size));
      layer = DeviceLayerPtr(layer->Select(all));
    }
  }
}

void KvCache::RenumberPrepared(int32_t end, const ParallelFor& parallel) {
  std::vector<std::vector<int32_t>> moves(ids_.size());
  parallel(ids_.size(), [&](size_t i) { moves[i] = RenumberHead(ids_[i], end); });
  for (size_t layer = 0; layer < devices_.size(); ++layer) {
    if (!devices_[layer]) continue;
    devices_[layer]->Rotate(shape_.ropes[layer],
                            std::span(moves).subspan(first_head_[layer], shape_.layers[layer].kv_heads));
  }
}

void KvCache::Renumber(int32_t end, size_t lasting, const ParallelFor& parallel) {
  PrepareRenumber(end, lasting);
  for (KvCache& sliding : bounded_.sliding) sliding.PrepareRenumber(end, 0);
  is_torn_ = true;
  RenumberPrepared(end, parallel);
  for (KvCache& sliding : bounded_.sliding) sliding.RenumberPrepared(end, parallel);
  is_torn_ = false;
}

}  // namespace kvsift
