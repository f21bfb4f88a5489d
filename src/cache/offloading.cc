// How entries get to and from a layer that lives on a device.
#include <numeric>

#include "cache/kv_cache.h"
#include "kernels/entries.h"
#include "kernels/gather.h"

namespace kvsift {

Slots SlotsFrom(size_t begin, size_t end) {
  Slots slots(end - begin);
  std::iota(slots.begin(), slots.end(), static_cast<uint32_t>(begin));
  return slots;
}

LooseHead KvCache::Copy(HeadId id, std::span<const uint32_t> slots) const {
  const PagedHead stored = Pages(id);
  LooseHead copy(shape_.layout(id.layer), slots.size(), stored.rope);
  GatherEntries(stored, slots, 0, copy.head());
  const DeviceLayer* device = on_device(id.layer);
  if (device == nullptr) return copy;
  const Matrix keys = device->Read(EntryPart::kKey, id.head, slots);
  for (size_t i = 0; i < slots.size(); ++i) WriteKey(copy.head(), i, keys[i].data());
  if (copy.head().layout.is_latent) return copy;
  const Matrix values = device->Read(EntryPart::kValue, id.head, slots);
  for (size_t i = 0; i < slots.size(); ++i) WriteValue(copy.head(), i, values[i].data());
  return copy;
}

void Upload(const PagedHead& entries, DeviceLayer& layer, size_t head, std::span<const uint32_t> slots) {
  Matrix keys(slots.size(), entries.layout.key_size);
  Matrix values(slots.size(), entries.layout.value_size);
  for (size_t i = 0; i < slots.size(); ++i) {
    ReadKey(entries, i, keys[i].data());
    ReadValue(entries, i, values[i].data());
  }
  layer.Write(EntryPart::kKey, head, slots, keys);
  if (!entries.layout.is_latent) layer.Write(EntryPart::kValue, head, slots, values);
}

size_t KvCache::device_bytes() const {
  size_t total = bounded_.recurrent ? bounded_.recurrent->device_bytes() : 0;
  for (const DeviceLayerPtr& layer : devices_) total += layer ? layer->bytes() : 0;
  for (const KvCache& sliding : bounded_.sliding) total += sliding.device_bytes();
  return total;
}

}  // namespace kvsift
