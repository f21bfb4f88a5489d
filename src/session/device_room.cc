#include "session/device_room.h"

#include <algorithm>

#include "cache/device/device_bytes.h"

namespace kvsift {
namespace {

/// For a batch, CUDA attends to other types through a copy of the layer in f16.
size_t ConversionBytes(const CacheShape& shape, size_t tokens) {
  if (shape.key_type == CacheType::kF16 && shape.value_type == CacheType::kF16) return 0;
  size_t bytes = 0;
  for (const LayerShape& layer : shape.layers)
    bytes = std::max(bytes, FullBytes({&layer, 1}, Device::EvenRows(tokens, true)));
  return bytes;
}

}  // namespace

DeviceRoom::DeviceRoom(const Sequence& sequence)
    : sequence_(sequence), plan_(*sequence.plan), cache_(sequence.cache), devices_(DevicesOf(plan_.shape)) {}

size_t DeviceRoom::Free(const Device& device, size_t total) const {
  const size_t bounded = plan_.shape.BytesAtMost(0, total) - plan_.shape.BytesAtMost(0, {});
  return SaturatingSub(device.room(), SaturatingSub(bounded, cache_.bounded_bytes()));
}

size_t DeviceRoom::FreeToStage(const Device& device, size_t total) const {
  size_t bytes = Free(device, total);
  for (size_t index = 0; plan_.recalls() && index < plan_.shape.layers.size(); ++index)
    bytes += plan_.shape.layers[index].device == &device ? cache_.heads().layer(index).unshared_device_bytes() : 0;
  return bytes;
}

size_t DeviceRoom::Growth(const Device& device, size_t coming) const {
  const FullCache& full = cache_.full();
  if (full.is_on_host()) return RowsBytes(plan_.shape, device, Device::EvenRows(full.size() + coming, true), false);
  size_t added = 0;
  size_t copied = 0;
  for (size_t index = 0; index < plan_.shape.layers.size(); ++index) {
    if (plan_.shape.layers[index].device != &device) continue;
    const LayerStore::Growth growth = full.tail(index).GrowthFor(coming);
    added += growth.added;
    copied = std::max(copied, growth.copied);
  }
  return added + copied;
}

bool DeviceRoom::HoldsWhole(size_t coming) const {
  const size_t total = cache_.tokens_seen() + coming;
  if (plan_.ResidentEntries(total) != kKeepAll) return false;
  size_t all = 0;
  for (const Device* device : devices_) {
    const size_t growth = Growth(*device, coming);
    // Slots keep their room, since forks may hold on to the entries when this sequence has to leave.
    const size_t beside =
        std::max(Device::kSlots * SlotBytes(plan_.shape, *device, total), ConversionBytes(plan_.shape, total));
    if (growth > 0 && growth + beside > FreeToStage(*device, total)) return false;
    all += growth;
  }
  return all <= cache_.ledger()->room_beside_segments();
}

bool DeviceRoom::CanStage(size_t coming) const {
  const size_t total = cache_.tokens_seen() + coming;
  return plan_.StagingBytes(total) > 0 && std::ranges::all_of(devices_, [&](const Device* device) {
           return Device::kSlots * SlotBytes(plan_.shape, *device, total) <= FreeToStage(*device, total);
         });
}

size_t DeviceRoom::WorkingRows(size_t coming) const {
  const size_t total = cache_.tokens_seen() + coming;
  const bool stages = CanStage(coming);
  size_t most = Device::EvenRows(total + 4 * kMostTreeTokens, false);
  for (const Device* device : devices_) {
    const auto slots = [&](size_t tokens) { return Device::kSlots * SlotBytes(plan_.shape, *device, tokens); };
    // A longer prompt may come meanwhile.
    const size_t kept = std::max(stages ? slots(total) : 0, std::min(slots(plan_.context()), device->limit() / 3));
    const size_t bytes = std::min(SaturatingSub(FreeToStage(*device, total), kept),
                                  SaturatingSub(device->limit(), kept) / sequence_.sharers);
    const size_t fixed = RowsBytes(cache_.heads().shape(), *device, 0, true);
    most = std::min(most, SaturatingSub(bytes, fixed) / (RowsBytes(cache_.heads().shape(), *device, 1, true) - fixed));
  }
  return most;
}

}  // namespace kvsift
