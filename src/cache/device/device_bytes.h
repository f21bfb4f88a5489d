// What the layers that grow take on one of their devices.
#pragma once
#include <vector>

#include "cache/device/device.h"

namespace kvsift {

std::vector<Device*> DevicesOf(const CacheShape& shape);

/// With so many rows per head. `may_grow`: and for the copy that one layer then makes.
size_t RowsBytes(const CacheShape& shape, const Device& device, size_t rows, bool may_grow);

/// One of its slots, for a sequence of so many tokens.
size_t SlotBytes(const CacheShape& shape, const Device& device, size_t tokens);

/// The slots of all the devices, with the pinned memory that feeds them.
size_t StagingBytes(const CacheShape& shape, size_t tokens);

}  // namespace kvsift
