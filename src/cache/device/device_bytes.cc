#include "cache/device/device_bytes.h"

#include <algorithm>

#include "kernels/rows.h"

namespace kvsift {

std::vector<Device*> DevicesOf(const CacheShape& shape) {
  std::vector<Device*> devices;
  for (const LayerShape& layer : shape.layers) {
    if (layer.device != nullptr && std::ranges::count(devices, layer.device) == 0) devices.push_back(layer.device);
  }
  return devices;
}

size_t RowsBytes(const CacheShape& shape, const Device& device, size_t rows, bool may_grow) {
  size_t total = 0;
  size_t largest = 0;
  for (size_t index = 0; index < shape.layers.size(); ++index) {
    if (shape.layers[index].device != &device) continue;
    const size_t bytes =
        shape.layers[index].kv_heads * rows * EntryRowBytes(shape.layout(index)) + Device::kPaddingBytes;
    total += bytes;
    largest = std::max(largest, bytes);
  }
  return total + (may_grow ? largest : 0);
}

size_t SlotBytes(const CacheShape& shape, const Device& device, size_t tokens) {
  size_t entry = 0;
  for (size_t index = 0; index < shape.layers.size(); ++index) {
    if (shape.layers[index].device == &device) entry = std::max(entry, EntryRowBytes(shape.layout(index)));
  }
  return Device::StagedRows(tokens) * (entry + Device::kChoiceBytes) + Device::kPaddingBytes;
}

size_t StagingBytes(const CacheShape& shape, size_t tokens) {
  size_t bytes = 0;
  for (const Device* device : DevicesOf(shape))
    bytes += (device->is_unified() ? 1 : 2) * Device::kSlots * SlotBytes(shape, *device, tokens);
  return bytes;
}

}  // namespace kvsift
